// The SQL view: the schema, an editor, and what a query brings and costs.

import { ApiError, linesOf, send } from "./api.js";
import { button, div, fill, h, icon, oncePerFrame, span } from "./dom.js";
import { counted, duration, MINUTE } from "./format.js";
import { sqlEditor } from "./sql-editor.js";
import { planCards, plannedBy } from "./sql-plan.js";
import { ResultTable } from "./sql-results.js";
import { schemaPanel, sqlName } from "./sql-schema.js";
import { adviceOn, empty, failure, loading, messageOf, warning } from "./states.js";
import { Latest } from "./tasks.js";

/** @typedef {import("./sql-plan.js").Query} Query */

const SETS = [
  ["HOT", "Log"],
  ["COLD", "Archive"],
  ["MERGED", "Log and archive"],
];

/**
 * The line at fault, with a mark under the place.
 * @param {string} sql
 * @param {number} line
 * @param {number} column
 */
function excerpt(sql, line, column) {
  const characters = [...(sql.split("\n")[line - 1] ?? "")];
  const [before, rest] = [characters.slice(0, column - 1), characters.slice(column - 1).join("")];
  const word = /^(?:\w+|.)/u.exec(rest)?.[0] ?? " ";
  const marked = h("mark", {}, word);
  return h("pre", { class: "code" }, before.join(""), marked, rest.slice(word.length));
}

/**
 * Runs the query again, since the table may hold only its first rows, and those cut short.
 * @param {Query} query
 * @param {string} name
 * @param {AbortSignal} signal
 */
async function downloadCsv(query, name, signal) {
  const response = await send("api/query", { body: query, accept: "text/csv", signal });
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), MINUTE);
}

/** @param {Context} context */
export function sqlView(context) {
  const { stream, params, remember, signal } = context;
  const example = `SELECT *\nFROM ${sqlName(stream.name)}\nLIMIT 20`;
  const editor = sqlEditor(params.get("sql") ?? example, run);
  const sets = SETS.map(([value, text]) =>
    h("option", { value, selected: value === params.get("set") }, text),
  );
  const set = h("select", { "aria-label": "Records to query", onchange: keep }, ...sets);
  const index = h("input", { type: "checkbox", checked: true });
  const stop = button({ hidden: true, onclick: onStop }, icon("stop"), "Stop");
  const start = button({ class: "primary", onclick: run }, icon("play"), "Run");
  const timing = h("p", { class: "note", role: "status" });
  const [actions, notice, output, plan] = [div(""), div(""), div("output"), div("plan")];
  const [querying, reading] = [new Latest(signal), new Latest(signal)];

  function keep() {
    if (!signal.aborted) remember(new URLSearchParams({ sql: editor.area.value, set: set.value }));
  }

  function onStop() {
    start.focus();
    reading.stop();
  }

  /**
   * @param {Query} query
   * @param {AbortSignal} current
   */
  function csvButton(query, current) {
    const caption = span("", "Download CSV");
    const element = button({ class: "small", onclick }, icon("download"), caption);
    async function onclick() {
      if (element.ariaBusy) return;
      element.ariaBusy = "true";
      fill(caption, "Downloading…");
      await downloadCsv(query, stream.name, current).catch((error) => {
        const text = `The download failed: ${messageOf(error)} ${adviceOn(error)}`;
        if (!current.aborted) fill(notice, warning(text));
      });
      element.ariaBusy = null;
      fill(caption, "Download CSV");
    }
    return element;
  }

  /**
   * @param {unknown} error
   * @param {Query} query
   */
  function showRefusal(error, query) {
    const state = failure("The query failed", error);
    if (error instanceof ApiError && error.line && error.column) {
      state.querySelector(".cause")?.after(excerpt(query.sql, error.line, error.column));
      if (editor.area.value === query.sql) editor.moveTo(error.line, error.column);
    }
    fill(output, state);
  }

  /**
   * Returns whether the table took all rows.
   * @param {Response} response
   * @param {ResultTable} table
   * @param {() => void} redraw
   */
  async function readRows(response, table, redraw) {
    for await (const lines of linesOf(response)) {
      for (const line of lines.filter((each) => each.trim())) {
        if (table.isFull) return false;
        table.add(line);
        redraw();
      }
    }
    return true;
  }

  async function run() {
    const [current, rows] = [querying.start(), reading.start()];
    const query = { sql: editor.area.value, set: set.value, index: index.checked };
    const [table, began] = [new ResultTable(), performance.now()];
    let took = "";
    const draw = () => {
      if (current.aborted) return;
      table.draw();
      if (table.rows > 0 && !table.element.isConnected) fill(output, table.element);
      fill(timing, counted(table.rows, "row"), took ? ` in ${took}` : " so far");
    };
    keep();
    for (const part of [timing, actions, notice, plan]) fill(part);
    fill(output, loading("Running the query…"));
    stop.hidden = false;

    /** @type {Response | undefined} */
    let response;
    try {
      const accept = "application/x-ndjson";
      response = await send("api/query", { body: query, accept, signal: rows });
      const follows = response.headers.has("Weir-Emit-Changes");
      if (follows) {
        fill(output, loading("Following the stream. Rows appear as events arrive."));
      } else {
        fill(actions, csvButton(query, current));
        fill(plan, ...planCards(query, plannedBy(response), current));
      }
      const skipped = Number(response.headers.get("Weir-Records-Undecodable"));
      if (skipped > 0) {
        const amount = counted(skipped, "record");
        notice.append(warning(`At least ${amount} cannot be decoded, and gave no row.`));
      }
      if (!(await readRows(response, table, oncePerFrame(draw)))) {
        reading.stop();
        const advice = follows ? "Run it again to go on." : "The CSV download has them all.";
        const amount = counted(table.rows, "row");
        notice.append(warning(`Only the first ${amount} are shown. ${advice}`));
      }
      if (table.rows === 0)
        fill(output, empty("No rows", "Loosen the conditions, and run it again."));
    } catch (error) {
      if (current.aborted) return;
      if (!response && !rows.aborted) {
        stop.hidden = true;
        return showRefusal(error, query);
      }
      const broken = "The query failed part way, so rows are missing. weir's log has the cause.";
      fill(notice, warning(rows.aborted ? "Stopped. Run it again for all rows." : broken));
      if (table.rows === 0) fill(output);
    }
    took = duration(performance.now() - began);
    stop.hidden = true;
    draw();
  }

  editor.area.addEventListener("change", keep);
  fill(output, empty("No query yet", "Write one above, with names from the schema, and run it."));
  const controls = div(
    "row wrap toolbar",
    start,
    stop,
    span("note shortcut", h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter")),
    h("label", { class: "row" }, index, "Use indexes"),
    set,
  );
  const results = h(
    "section",
    { class: "card results", "aria-label": "Results" },
    div("row toolbar", h("h2", {}, "Results"), timing, actions),
    notice,
    output,
  );
  const work = div("work", div("card", editor.element, controls), results, plan);
  return div("sql-view", work, schemaPanel(context, editor.insert));
}
