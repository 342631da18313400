// A query's rows as a table that grows while they arrive.

import { button, h } from "./dom.js";
import { csvOf, ndjsonOf } from "./download.js";
import { clip } from "./format.js";
import { Digits, parse, stringify } from "./json.js";
import { jsonTree } from "./json-tree.js";
import { copyButton, openDialog } from "./widgets.js";

/** @typedef {import("./json.js").Json} Json */

const MOST_ROWS = 1000;
const MOST_CELLS = 20_000;
const MOST_CHARACTERS = 64_000_000;
/** A cell is sure to have room for this many characters, even wide ones. */
const SHORT_CELL = 24;
const LONGEST_CELL = 120;

/** @param {string} line */
const rowIn = (line) => /** @type {Map<string, Json>} */ (parse(line));

/** @param {Json} value */
const textOf = (value) => (typeof value === "string" ? value : stringify(value));

/**
 * @param {string} name
 * @param {Json} value
 */
function openCell(name, value) {
  const isNested = value instanceof Map || Array.isArray(value);
  const content = isNested ? jsonTree(value) : h("pre", {}, textOf(value));
  const frame = h("div", { class: "code cell", tabindex: 0 }, content);
  const copy = copyButton("Copy", () => textOf(value));
  openDialog(name, "wide", frame, copy);
}

/** @param {[string, Json]} member */
function cellOf([name, value]) {
  const text = textOf(value);
  const kind = value === null ? "null" : value instanceof Digits && "number";
  if (text.length <= SHORT_CELL && !text.includes("\n")) return h("td", { class: kind }, text);
  const onclick = () => openCell(name, value);
  const shown = clip(text, LONGEST_CELL).replaceAll("\n", "↵");
  return h("td", { class: kind }, button({ title: "Show the whole value", onclick }, shown));
}

export class ResultTable {
  #columns = 1;
  #characters = 0;
  /** @type {string[]} */
  #lines = [];
  #head = h("tr");
  #body = h("tbody");
  element = h(
    "div",
    { class: "rows", tabindex: 0, role: "region", "aria-label": "Rows" },
    h("table", {}, h("thead", {}, this.#head), this.#body),
  );

  get rows() {
    return this.#lines.length;
  }

  get isFull() {
    const cells = this.rows * this.#columns;
    return this.rows >= MOST_ROWS || cells >= MOST_CELLS || this.#characters >= MOST_CHARACTERS;
  }

  /** @param {string} line a row as JSON */
  add(line) {
    if (this.rows === 0) {
      const first = rowIn(line);
      this.#columns = first.size;
      for (const name of first.keys()) {
        this.#head.append(h("th", { scope: "col", title: name }, name));
      }
    }
    this.#lines.push(line);
    this.#characters += line.length;
  }

  draw() {
    for (const line of this.#lines.slice(this.#body.childElementCount)) {
      this.#body.append(h("tr", {}, ...[...rowIn(line)].map(cellOf)));
    }
  }

  csv() {
    return csvOf(this.#lines.map(rowIn));
  }

  ndjson() {
    return ndjsonOf(this.#lines);
  }
}
