// Builds a request, with fields and values suggested from the stream's metadata.

import { call, streamPath } from "./api.js";
import { button, div, fill, h, icon, iconButton, span } from "./dom.js";
import { count, counted, label, MINUTE } from "./format.js";
import { OPERATORS } from "./request.js";
import { suggestingInput } from "./suggest.js";
import { poll } from "./tasks.js";
import { disclosure } from "./widgets.js";

const SUGGESTED_VALUES = "50";
const BEGINNING = "0";
const STARTS = [
  { value: "-5m", hint: "five minutes ago" },
  { value: "-1h", hint: "an hour ago" },
  { value: "-1d", hint: "a day ago" },
  { value: BEGINNING, hint: "the beginning" },
];
const ENDS = [{ value: "now", hint: "do not follow" }];

/**
 * @param {string} title
 * @param {() => void} submit
 * @param {Child[]} children
 */
function section(title, submit, ...children) {
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    submit();
  }
  const attributes = { class: "stack tight", "aria-label": title, onsubmit };
  return h("form", attributes, h("h3", {}, title), ...children);
}

/** @param {string} name */
const addButton = (name) => h("button", { class: "square", "aria-label": name }, icon("plus"));

/** @param {Filter} filter */
function describe({ field, op, value }) {
  if (op === "exists") return `${field} ${value === "false" ? "is absent" : "exists"}`;
  return `${field} ${OPERATORS.get(op)} ${label(value)}`;
}

/**
 * @param {Context} context
 * @param {(change: Partial<StreamRequest>) => void} onChange
 */
export function requestForm({ stream, access, signal }, onChange) {
  /** @type {StreamRequest} */
  let request;
  /** @type {Field[]} */
  let known = [];
  const paths = () => known.map(({ path, type }) => ({ value: path, hint: type }));

  const field = suggestingInput(
    { label: "Field to keep", placeholder: "" },
    () => paths().filter(({ value }) => !request.fields.includes(value)),
    addField,
  );
  const subject = suggestingInput(
    { label: "Field to filter on", placeholder: "Field" },
    paths,
    () => operand.input.focus(),
  );
  const operators = [...OPERATORS].map(([value, text]) => h("option", { value }, text));
  const operator = h("select", { "aria-label": "Operator" }, ...operators);
  const operand = suggestingInput({ label: "Value", placeholder: "Value" }, values, addFilter);
  const since = suggestingInput({ label: "From", placeholder: "Recent events" }, () => STARTS);
  const until = suggestingInput({ label: "Until", placeholder: "Keep following" }, () => ENDS);
  const [fieldChips, filterChips] = [div("chips"), div("chips")];
  const toLive = button({ onclick: backToLive }, "Back to live");
  const summary = span("note");
  const trouble = h("p", { class: "note" });
  subject.input.required = true;

  function values() {
    if (operator.value === "exists") return [{ value: "true" }, { value: "false" }];
    const top = known.find(({ path }) => path === subject.input.value.trim())?.top ?? [];
    return top.map((entry) => ({ value: String(entry.value), hint: count(entry.count) }));
  }

  function addField() {
    const added = field.input.value.split(",").map((path) => path.trim());
    field.input.value = "";
    onChange({ fields: [...new Set([...request.fields, ...added.filter(Boolean)])] });
  }

  function addFilter() {
    const op = operator.value;
    const value = operand.input.value || (op === "exists" ? "true" : "");
    const filter = { field: subject.input.value.trim(), op, value };
    if (!filter.field) return subject.input.focus();
    subject.input.value = operand.input.value = "";
    onChange({ filters: [...request.filters, filter] });
  }

  function jump() {
    if (until.input.value.trim()) since.input.value = since.input.value.trim() || BEGINNING;
    onChange({ since: since.input.value.trim(), until: until.input.value.trim() });
  }

  function backToLive() {
    since.input.value = until.input.value = "";
    since.input.focus();
    jump();
  }

  /**
   * @param {string} text
   * @param {Partial<StreamRequest>} without
   * @param {HTMLElement} nextFocus
   */
  function chip(text, without, nextFocus) {
    const remove = iconButton("close", `Remove ${text}`, () => {
      nextFocus.focus();
      onChange(without);
    });
    return span("chip", span("", text), remove);
  }

  /** @param {StreamRequest} shown */
  function show(shown) {
    if (shown.since !== request?.since) since.input.value = shown.since;
    if (shown.until !== request?.until) until.input.value = shown.until;
    request = shown;
    const { fields, filters } = request;
    const keptChips = fields.map((path, at) =>
      chip(path, { fields: fields.toSpliced(at, 1) }, field.input),
    );
    const testChips = filters.map((filter, at) =>
      chip(describe(filter), { filters: filters.toSpliced(at, 1) }, subject.input),
    );
    field.input.placeholder = fields.length > 0 ? "Another field" : "All fields";
    fill(fieldChips, ...keptChips);
    fill(filterChips, ...testChips);
    toLive.hidden = !request.since && !request.until;
    const settings = fields.length + filters.length + Number(!toLive.hidden);
    fill(summary, settings > 0 ? counted(settings, "option") : "everything");
  }

  async function learnFields() {
    const wasIgnorant = known.length === 0;
    known = (await call(streamPath(stream, "fields", { top: SUGGESTED_VALUES }), { signal }))
      .fields;
    fill(trouble);
    if (wasIgnorant) for (const box of [field, subject, operand]) box.refresh();
  }

  if (access.scopes.includes("query")) {
    const advice = "Suggestions cannot be loaded just now. Type paths, such as user.name.";
    poll(MINUTE, signal, learnFields, () => known.length === 0 && fill(trouble, advice));
  } else {
    fill(trouble, "Suggestions need the query scope. Type paths, such as user.name.");
  }

  const sections = [
    section("Fields", addField, fieldChips, div("row", field.element, addButton("Add field"))),
    section(
      "Filters",
      addFilter,
      filterChips,
      subject.element,
      div("row", operator, operand.element, addButton("Add filter")),
    ),
    section(
      "Time",
      jump,
      div("row", span("caption", "From"), since.element),
      div("row", span("caption", "Until"), until.element),
      h("p", { class: "note" }, "Like -15m or 2026-01-02 03:04:05 (UTC)"),
      div("row", h("button", {}, "Jump"), toLive),
    ),
    trouble,
  ];
  const isRoomy = matchMedia("(width > 800px)").matches;
  const details = disclosure([h("h2", {}, "Request"), summary], () => sections, isRoomy);
  return { element: h("aside", { class: "card request", "aria-label": "Request" }, details), show };
}
