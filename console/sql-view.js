// The SQL view: the schema, an editor, and what a query brings and costs.

import { TYPING_KEPT_EVERY } from "./address.js";
import { button, div, fill, h, icon, span } from "./dom.js";
import { sqlEditor } from "./sql-editor.js";
import { sqlName } from "./sql-names.js";
import { QueryRun } from "./sql-run.js";
import { schemaPanel } from "./sql-schema.js";
import { SETS } from "./sql-sets.js";
import { empty } from "./states.js";
import { Latest, throttled } from "./tasks.js";

/** @param {Context} context */
export function sqlView(context) {
  const { stream, params, remember, signal } = context;
  const example = `SELECT *\nFROM ${sqlName(stream.name)}\nLIMIT 20`;
  const keepSoon = throttled(TYPING_KEPT_EVERY, keep);
  const editor = sqlEditor(params.get("sql") ?? example, run, onEdit);
  const sets = [...SETS].map(([value, { choice }]) =>
    h("option", { value, selected: value === params.get("set")?.toUpperCase() }, choice),
  );
  const set = h("select", { "aria-label": "Records to query", onchange: onSet }, ...sets);
  const usesIndexes = params.get("index") !== "false";
  const index = h("input", { type: "checkbox", checked: usesIndexes, onchange: onEdit });
  const hasTombstones = params.get("tombstones") === "true";
  const tombstones = h("input", { type: "checkbox", checked: hasTombstones, onchange: onEdit });
  const stop = button({ hidden: true, onclick: onStop }, icon("stop"), "Stop");
  const start = button({ class: "primary", onclick: run }, icon("play"), "Run");
  const outdated = h("span", { class: "badge odd", hidden: true }, "Query changed since");
  const results = h("section", { class: "card results", "aria-label": "Results" });
  const schema = schemaPanel(context, () => set.value, editor.insert);
  const querying = new Latest(signal);
  /** @type {QueryRun | undefined} */
  let shown;
  /** Back is to return to the query that was last run, or that the view was opened with. */
  let isAddressWorthKeeping = params.has("sql");

  function queryNow() {
    const sql = editor.area.value;
    return { sql, set: set.value, index: index.checked, tombstones: tombstones.checked };
  }

  function keep() {
    const kept = new URLSearchParams({ sql: editor.area.value, set: set.value });
    if (!index.checked) kept.set("index", "false");
    if (tombstones.checked) kept.set("tombstones", "true");
    if (remember(kept, isAddressWorthKeeping)) isAddressWorthKeeping = false;
  }

  function onEdit() {
    outdated.hidden = JSON.stringify(shown?.query) === JSON.stringify(queryNow());
    keepSoon();
  }

  function onSet() {
    onEdit();
    schema.reload();
  }

  function onStop() {
    start.focus();
    shown?.stop();
  }

  async function run() {
    keep();
    isAddressWorthKeeping = true;
    const current = new QueryRun(queryNow(), stream.name, querying.start());
    shown = current;
    const heading = div("row wrap toolbar", h("h2", {}, "Results"), outdated, current.status);
    heading.append(current.downloads);
    fill(results, heading, current.notices, current.output);
    results.nextSibling?.remove();
    results.after(current.plan);
    outdated.hidden = true;
    stop.hidden = false;

    const refusal = await current.start();
    if (shown !== current) return;
    stop.hidden = true;
    if (refusal?.line && refusal.column && editor.area.value === current.query.sql) {
      editor.moveTo(refusal.line, refusal.column);
    }
  }

  editor.area.addEventListener("blur", keep);
  const advice = "Write one above, with names from the schema, and run it.";
  fill(results, div("output", empty("No query yet", advice)));
  const controls = div(
    "row wrap toolbar",
    start,
    stop,
    span("note shortcut", h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter")),
    div(
      "row wrap options",
      h("label", { class: "row" }, index, "Use indexes"),
      h("label", { class: "row" }, tombstones, "Tombstones"),
      set,
    ),
  );
  const work = div("work", div("card", editor.element, controls), results);
  return div("sql-view", work, schema.element);
}
