// The Fields view: each field's type, coverage and distribution, and its index.

import { call, indexesOf, streamPath } from "./api.js";
import { meter } from "./charts.js";
import { distinctOf, distributionOf, glanceAt } from "./distribution.js";
import { button, div, fill, h, icon, span } from "./dom.js";
import { count, counted, percent, SECOND, size } from "./format.js";
import { adviceOn, empty, failure, loading, messageOf, warning } from "./states.js";
import { poll } from "./tasks.js";

const INDEX_REST = 2 * SECOND;
const LISTED_VALUES = "10";
const COLUMNS = ["Field", "Type", "Coverage", "Distinct", "Distribution", "Index"];
/** Lag that a busy stream's index has in passing. */
const SLIGHT_LAG = 100;

/**
 * A field's index, and the button that makes or drops it.
 * @param {Context} context
 * @param {string} path
 * @param {() => Promise<void>} refresh
 */
function indexControl({ stream, access, signal }, path, refresh) {
  const [state, trouble] = [span("badge good"), div("trouble")];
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
    const lag = index?.record_lag ?? 0;
    fill(state, index && (lag > SLIGHT_LAG ? `${count(lag)} to go` : "Indexed"));
    state.title = index ? size(index.bytes) : "";
    if (wasIndexed === Boolean(index)) return;
    fill(toggle, !index && icon("index"), index ? "Drop" : "Index");
    toggle.ariaLabel = `${index ? "Drop the index on" : "Index"} ${path}`;
  }

  return { element: div("index", state, toggle), trouble, show };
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
 */
function tableOf(context, { fields, events, truncated, record_lag: lag }, indexes) {
  const { stream, access, params, remember, signal } = context;
  const controls = fields.map(({ path }) => indexControl(context, path, refresh));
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
    onchange: () => remember(new URLSearchParams(search.value ? { find: search.value } : {})),
  });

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
  const extent = `${counted(fields.length, "field")} in ${counted(events, "event")}.`;
  const rights = !access.scopes.includes("admin") && " Indexing needs a key with the admin scope.";
  const heading = div("", h("h1", {}, "Fields"), h("p", { class: "note" }, extent, rights));
  return [
    div("row spread wrap", heading, search),
    stale,
    truncated &&
      warning("The stream has more fields than weir keeps figures for. Use SQL for them."),
    lag > 0 && warning(`${counted(lag, "record")} not counted yet. Reload later to include them.`),
    div("card", table, noMatch),
  ];
}

/** @param {Context} context */
export function fieldsView(context) {
  const { stream, signal } = context;
  const page = div("page");

  async function load() {
    fill(page, loading("Reading the fields' summaries…"));
    try {
      /** @type {[Fields, Index[]]} */
      const [answer, indexes] = await Promise.all([
        call(streamPath(stream, "fields", { top: LISTED_VALUES }), { signal }),
        indexesOf(stream, signal),
      ]);
      if (answer.fields.length > 0) return fill(page, ...tableOf(context, answer, indexes));
      const again = button({ onclick: load }, "Look again");
      fill(page, empty("No fields yet", "They are found in events. Publish some first.", again));
    } catch (error) {
      fill(page, failure("The fields cannot be shown", error, load));
    }
  }

  load();
  return page;
}
