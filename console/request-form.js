// Builds a request, with fields and values suggested from the stream's metadata.

import { call, streamPath } from "./api.js";
import { button, div, fill, h, icon, iconButton, span } from "./dom.js";
import { describeFilter, filterText, OPERATORS } from "./filters.js";
import { count, counted, MINUTE } from "./format.js";
import { listable, pathOf, pathsIn } from "./paths.js";
import { BEGINNING, isFiltered, paramsOf, wantsTombstones } from "./request.js";
import { suggestingInput } from "./suggest.js";
import { poll } from "./tasks.js";
import { disclosure } from "./widgets.js";

const SUGGESTED_VALUES = "50";
const KEY = { value: "event.kafka_key", hint: "key" };
const HEADER = { value: "event.kafka_headers.", hint: "and its name" };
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

/**
 * @param {string} text
 * @param {(isChecked: boolean) => void} onToggle
 */
function checkbox(text, onToggle) {
  /** @type {HTMLInputElement} */
  const input = h("input", { type: "checkbox", onchange: () => onToggle(input.checked) });
  return { input, element: h("label", { class: "row" }, input, text) };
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
  const paths = () => known.map((each) => ({ value: pathOf(each), hint: each.type }));

  const field = suggestingInput(
    { label: "Field to keep", placeholder: "" },
    () =>
      paths()
        .map(({ value, hint }) => ({ value: listable(value), hint }))
        .filter(({ value }) => !request.fields.includes(value)),
    addField,
  );
  const subject = suggestingInput(
    { label: "Field to filter on", placeholder: "Field" },
    () => [...paths(), KEY, HEADER],
    () => subject.input.value === HEADER.value || operand.input.focus(),
  );
  const operators = [...OPERATORS].map(([value, text]) => h("option", { value }, text));
  const operator = h("select", { "aria-label": "Operator" }, ...operators);
  const operand = suggestingInput({ label: "Value", placeholder: "Value" }, values, addFilter);
  const since = suggestingInput({ label: "From", placeholder: "The newest events" }, () => STARTS);
  const until = suggestingInput({ label: "Until", placeholder: "" }, () => ENDS);
  /** @type {HTMLInputElement} */
  const search = h("input", {
    type: "search",
    "aria-label": "Text to search for",
    placeholder: "Search the fields and the key",
    oninput: () => search.value === "" && request.search && find(),
  });
  const latest = checkbox("Current state only", (isOn) => onChange({ latest: isOn || null }));
  const tombstones = checkbox("Tombstones", (isOn) => onChange({ tombstones: isOn }));
  const tombstoneNote = h("p", { class: "note" }, "Tombstones pass every filter on the value.");
  const [fieldChips, filterChips] = [div("chips"), div("chips")];
  const toLive = button({ onclick: backToLive }, "Back to live");
  const summary = span("note");
  const trouble = h("p", { class: "note" });
  subject.input.required = true;

  function values() {
    if (operator.value === "exists") return [{ value: "true" }, { value: "false" }];
    const found = known.find((each) => pathOf(each) === subject.input.value.trim());
    const sign = found?.error?.top ? "≥ " : "";
    const top = found?.top ?? [];
    return top.map((entry) => ({ value: String(entry.value), hint: sign + count(entry.count) }));
  }

  function find() {
    onChange({ search: search.value.trim() });
  }

  function addField() {
    const added = pathsIn(field.input.value);
    field.input.value = "";
    onChange({ fields: [...new Set([...request.fields, ...added])] });
  }

  function addFilter() {
    const op = operator.value;
    const value = operand.input.value || (op === "exists" ? "true" : "");
    const path = subject.input.value.trim();
    if (!path) return subject.input.focus();
    subject.input.value = operand.input.value = "";
    onChange({ filters: [...request.filters, filterText(path, op, value)] });
  }

  function jump() {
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
    if (shown.search !== request?.search) search.value = shown.search;
    request = shown;
    latest.input.checked = Boolean(request.latest);
    latest.element.hidden = !stream.state && !request.latest;
    tombstones.input.checked = wantsTombstones(request);
    tombstones.input.disabled = Boolean(request.latest);
    tombstoneNote.hidden = !wantsTombstones(request) || !isFiltered(request);
    until.input.placeholder = request.latest ? "now" : "Keep following";
    const { fields, filters } = request;
    const keptChips = fields.map((path, at) =>
      chip(path, { fields: fields.toSpliced(at, 1) }, field.input),
    );
    const testChips = filters.map((filter, at) =>
      chip(describeFilter(filter), { filters: filters.toSpliced(at, 1) }, subject.input),
    );
    field.input.placeholder = fields.length > 0 ? "Another field" : "All fields";
    fill(fieldChips, ...keptChips);
    fill(filterChips, ...testChips);
    toLive.hidden = !request.since && !request.until;
    const settings = paramsOf(request).size;
    fill(summary, settings > 0 ? counted(settings, "option") : "no options");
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
    section(
      "Show",
      find,
      search,
      div("row wrap switches", latest.element, tombstones.element),
      tombstoneNote,
    ),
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
