// JSON as a tree that is built as far as it is opened.

import { button, div, h, span } from "./dom.js";
import { count, counted } from "./format.js";
import { Digits } from "./json.js";
import { disclosure } from "./widgets.js";

/** @typedef {import("./json.js").Json} Json */

const LONGEST_TEXT = 240;
const MEMBERS_AT_ONCE = 100;
const MOST_OPENED = 8;

/**
 * A button that gives way to what it stands for.
 * @param {string} label
 * @param {() => Node[]} rest
 */
function more(label, rest) {
  const element = button({ class: "link", onclick: reveal }, label);
  function reveal() {
    const revealed = h("span", { tabindex: -1 }, ...rest());
    element.replaceWith(revealed);
    revealed.focus({ preventScroll: true });
  }
  return element;
}

/** @param {Json} value */
function scalar(value) {
  if (typeof value !== "string") {
    return span(value instanceof Digits ? "number" : "keyword", String(value));
  }
  const rest = value.slice(LONGEST_TEXT);
  const whole = rest && more(`… ${count(rest.length)} more characters`, () => [new Text(rest)]);
  return span("string", '"', h("bdi", {}, value.slice(0, LONGEST_TEXT), whole), '"');
}

/**
 * @param {[string | number, Json][]} members
 * @param {number} depth
 * @returns {Node[]}
 */
function branches(members, depth) {
  const nodes = members.slice(0, MEMBERS_AT_ONCE).map(([name, value]) => {
    const key = h("bdi", { class: "name" }, `${name}: `);
    if (!(value instanceof Map) && !Array.isArray(value)) return div("leaf", key, scalar(value));
    const inner = [...value.entries()];
    if (inner.length === 0) return div("leaf", key, value instanceof Map ? "{}" : "[]");
    const size = span("note", counted(inner.length, value instanceof Map ? "member" : "item"));
    const isOpen = depth === 0 && inner.length <= MOST_OPENED;
    return disclosure([key, size], () => branches(inner, depth + 1), isOpen);
  });
  const rest = members.slice(MEMBERS_AT_ONCE);
  if (rest.length === 0) return nodes;
  return [...nodes, more(`… ${count(rest.length)} more`, () => branches(rest, depth + 1))];
}

/** @param {Map<string, Json> | Json[]} members */
export const jsonTree = (members) => div("tree", ...branches([...members.entries()], 0));
