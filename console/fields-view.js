// The Fields view: each field's type, coverage and distribution, and its index.

import { TYPING_KEPT_EVERY } from "./address.js";
import { call, indexesOf, streamPath } from "./api.js";
import { meter } from "./charts.js";
import { distinctOf, distributionOf, glanceAt } from "./distribution.js";
import { button, div, fill, h, icon, span } from "./dom.js";
import { count, counted, percent, SECOND, size, utc } from "./format.js";
import { pathOf } from "./paths.js";
import { adviceOn, empty, loadInto, messageOf, warning } from "./states.js";
import { poll, throttled } from "./tasks.js";
import { serverNow } from "./time.js";

const INDEX_REST = 2 * SECOND;
const LISTED_VALUES = "10";
const COLUMNS = ["Field", "Type", "Coverage", "Distinct", "Distribution", "Index"];
/** Lag that a busy stream's index has in passing. */
const SLIGHT_LAG = 100;

/** @param {Index} index */
function progressOf({ record_lag: lag }) {
  if (lag === null) return "Topic away";
  return lag > SLIGHT_LAG ? `${count(lag)} to go` : "Indexed";
}

/**
 * A field's index, and the button that makes or drops it.
 * @param {Context} context
 * @param {string} path
 * @param {() => Promise<void>} refresh
 */
function indexControl({ stream, access, signal }, path, refresh) {
  const [state, trouble] = [span("badge good"), div("trouble")];
  const origin = span("note");
  const toggle = button({ class: "small", onclick, disabled: !access.scopes.includes("admin") });
  /** @type {Index | undefined} */
  let index;
  let isBusy = false;

  async function onclick() {
    if (isBusy) return;
    if (index && !confirm(`Drop the index on ${path}? Queries that use it will be slower.`)) return;
    isBusy = true;
    fill(trouble);
    const name = { topic: stream.name, field: path };
    const change = index
      ? { method: "DELETE", body: name }
      : { method: "PUT", body: { ...name, wait: 0 } };
    try {
      await call("api/index", { ...change, signal });
      await refresh();
    } catch (error) {
      fill(trouble, h("p", { role: "alert" }, `${messageOf(error)} ${adviceOn(error)}`));
    }
    isBusy = false;
  }

  /** @param {Index[]} indexes */
  function show(indexes) {
    const wasIndexed = toggle.hasChildNodes() ? Boolean(index) : undefined;
    index = indexes.find((each) => each.field === path && each.transformerFunction === null);
    fill(state, index && progressOf(index));
    toggle.hidden = Boolean(index?.in_config);
    fill(origin, toggle.hidden && "in config");
    state.title = index ? size(index.bytes) : "";
    if (wasIndexed === Boolean(index)) return;
    fill(toggle, !index && icon("index"), index ? "Drop" : "Index");
    toggle.ariaLabel = `${index ? "Drop the index on" : "Index"} ${path}`;
  }

  return { element: div("index", state, origin, toggle), trouble, show };
}

/**
 * @param {Field} field
 * @param {number} events
 * @param {Stream} stream
 * @param {ReturnType<typeof indexControl>} index
 */
function rowsOf(field, events, stream, index) {
  const details = h("td", { colspan: COLUMNS.length });
  const detailsRow = h("tr", { class: "details", hidden: true }, details);
  const name = button(
    { class: "path", "aria-expanded": "false", onclick: toggle },
    icon("chevron"),
    h("bdi", {}, field.path),
  );
  function toggle() {
    detailsRow.hidden = !detailsRow.hidden;
    name.ariaExpanded = String(!detailsRow.hidden);
    fill(details, !detailsRow.hidden && distributionOf(field, stream));
  }
  const coverage = field.count / Math.max(events, 1);
  const row = h(
    "tr",
    {},
    h("th", { scope: "row" }, name, index.trouble),
    h("td", {}, span(`badge type-${field.type}`, field.type)),
    h("td", {}, div("row coverage", meter(coverage), percent(coverage))),
    h("td", {}, distinctOf(field)),
    h("td", {}, glanceAt(field)),
    h("td", {}, index.element),
  );
  return h("tbody", {}, row, detailsRow);
}

/**
 * @param {Context} context
 * @param {Fields} answer
 * @param {Index[]} indexes
 * @param {() => void} reload
 */
function tableOf(context, answer, indexes, reload) {
  const { fields, events, from, truncated, record_lag: lag } = answer;
  const { stream, access, params, remember, signal } = context;
  const controls = fields.map((field) => indexControl(context, pathOf(field), refresh));
  const bodies = fields.map((field, at) => rowsOf(field, events, stream, controls[at]));
  const head = h("tr", {}, ...COLUMNS.map((title) => h("th", { scope: "col" }, title)));
  const table = h("table", { class: "fields" }, h("thead", {}, head), ...bodies);
  const noMatch = empty("No field matches", "Try a part of its name.");
  const stale = div("");
  /** @type {HTMLInputElement} */
  const search = h("input", {
    type: "search",
    "aria-label": "Find a field",
    placeholder: "Find a field",
    value: params.get("find") ?? "",
    oninput: narrow,
    onchange: keep,
  });
  search.addEventListener("input", throttled(TYPING_KEPT_EVERY, keep));

  function keep() {
    if (search.value) params.set("find", search.value);
    else params.delete("find");
    remember(params);
  }

  async function refresh() {
    const current = await indexesOf(stream, signal);
    for (const control of controls) control.show(current);
    fill(stale);
  }

  function narrow() {
    const typed = search.value.trim().toLowerCase();
    bodies.forEach((body, at) => (body.hidden = !fields[at].path.toLowerCase().includes(typed)));
    noMatch.hidden = bodies.some((body) => !body.hidden);
  }

  for (const control of controls) control.show(indexes);
  narrow();
  poll(INDEX_REST, signal, refresh, (error) =>
    fill(stale, warning(`Indexes may be out of date: ${messageOf(error)} ${adviceOn(error)}`)),
  );
  const extent = `${counted(fields.length, "field")} in the log's ${counted(events, "event")}, as of ${utc(serverNow())}.`;
  const hasExpired = Object.keys(from).some((at) => from[at] < stream.start[at]);
  const removed = ` ${hasExpired ? "Some that have expired, and any" : "Any"} that compaction has removed still count.`;
  const rights = !access.scopes.includes("admin") && " Indexing needs a key with the admin scope.";
  const heading = div(
    "",
    h("h1", {}, "Fields"),
    h("p", { class: "note" }, extent, removed, rights),
  );
  return [
    div(
      "row spread wrap",
      heading,
      div("row find", search, button({ onclick: reload }, "Refresh")),
    ),
    stale,
    truncated &&
      warning("The stream has more fields than weir keeps figures for. Use SQL for them."),
    lag > 0 && warning(`${counted(lag, "record")} not counted yet. Refresh later to include them.`),
    div("card", table, noMatch),
  ];
}

/** @param {Context} context */
export function fieldsView(context) {
  const { stream } = context;
  const page = div("page");

  /** @param {AbortSignal} signal */
  async function load(signal) {
    /** @type {[Fields, Index[]]} */
    const [answer, indexes] = await Promise.all([
      call(streamPath(stream, "fields", { top: LISTED_VALUES }), { signal }),
      indexesOf(stream, signal),
    ]);
    if (answer.fields.length > 0) return tableOf({ ...context, signal }, answer, indexes, reload);
    const advice =
      answer.record_lag > 0
        ? `weir has ${counted(answer.record_lag, "record")} left to read.`
        : "They are found in events, and the log has none.";
    return [empty("No fields yet", advice, button({ onclick: reload }, "Look again"))];
  }

  const texts = { waiting: "Reading the fields' summaries…", failed: "The fields cannot be shown" };
  const reload = loadInto(page, context.signal, texts, load);
  return page;
}
