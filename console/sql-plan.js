// What the indexes are worth to a query, and how they would rewrite it for another engine.

import { call, send } from "./api.js";
import { barList } from "./charts.js";
import { div, fill, h } from "./dom.js";
import { count } from "./format.js";
import { highlight } from "./highlight.js";
import { loading, messageOf } from "./states.js";
import { copyButton } from "./widgets.js";

/** @typedef {{sql: string, set: string, index: boolean, tombstones: boolean}} Query */

const READS_NO_RECORDS = /^(?:\s|--.*\n|\/\*[^]*?\*\/)*(?:explain|show|describe)\b/i;

/** @param {Response} response */
export const plannedBy = (response) => Number(response.headers.get("Weir-Records-Planned"));

/**
 * Plans the query the other way. `EXPLAIN` does that without reading any record.
 * @param {Query} query
 * @param {number} planned
 * @param {AbortSignal} signal
 */
async function comparison(query, planned, signal) {
  const body = { ...query, sql: `EXPLAIN ${query.sql}`, index: !query.index };
  const response = await send("api/query", { body, signal });
  await response.arrayBuffer();
  const other = plannedBy(response);
  const [indexed, scanned] = query.index ? [planned, other] : [other, planned];
  const greatest = Math.max(indexed, scanned, 1);
  return barList([
    { name: "With indexes", share: indexed / greatest, figure: count(indexed) },
    { name: "Without", share: scanned / greatest, figure: count(scanned) },
  ]);
}

/**
 * @param {Query} query
 * @param {AbortSignal} signal
 */
async function enriched({ sql }, signal) {
  /** @type {{originalSql: string, enrichedSql: string}} */
  const { originalSql, enrichedSql } = await call("api/enrich", { body: { sql }, signal });
  if (enrichedSql === originalSql) {
    const advice = "No index bears on this query. Filter on a field that is indexed under Fields.";
    return h("p", { class: "note" }, advice);
  }
  return div(
    "enriched",
    h("pre", { class: "code", tabindex: 0 }, highlight(enrichedSql, "sql")),
    copyButton("Copy", () => enrichedSql),
  );
}

/**
 * @param {string} title
 * @param {Promise<Node>} content
 */
function card(title, content) {
  const body = div("", loading("Planning…"));
  content.then(
    (node) => fill(body, node),
    (error) => fill(body, h("p", { class: "note" }, `Not known: ${messageOf(error)}`)),
  );
  return h("section", { class: "card panel", "aria-label": title }, h("h2", {}, title), body);
}

/**
 * @param {Query} query
 * @param {number} planned
 * @param {AbortSignal} signal
 */
export function planCards(query, planned, signal) {
  if (READS_NO_RECORDS.test(query.sql)) return [];
  return [
    card("Records planned", comparison(query, planned, signal)),
    card("Enriched SQL", enriched(query, signal)),
  ];
}
