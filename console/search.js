// A text search, as one filter over the stream's known fields.

import { call, send, streamPath } from "./api.js";
import { JSON_NUMBER } from "./filters.js";
import { counted } from "./format.js";
import { Digits, parse } from "./json.js";
import { pathOf } from "./paths.js";

/** @typedef {import("./json.js").Json} Json */

/** Leaves room for the request's other filters within the default of `limits.filters`. */
const MOST_FIELDS = 200;
const SAMPLED_EVENTS = 50;
const TAG = /^event\.(partition|offset|date_published)$/;

/**
 * @param {Json} value
 * @param {string} path
 * @returns {Generator<[string, string]>} each scalar's path and type
 */
function* typesIn(value, path) {
  if (value instanceof Map) {
    for (const [name, member] of value) yield* typesIn(member, path ? `${path}.${name}` : name);
  } else if (Array.isArray(value)) {
    for (const item of value) yield* typesIn(item, path);
  } else if (typeof value === "string") {
    yield [path, "string"];
  } else if (value instanceof Digits) {
    yield [path, "double"];
  }
}

/**
 * For a key that may not read the summaries.
 * @param {Stream} stream
 * @param {AbortSignal} signal
 */
async function sampledFields(stream, signal) {
  const body = { last: SAMPLED_EVENTS, until: "now", format: "ndjson" };
  const lines = (await (await send(`v2/${stream.name}`, { body, signal })).text()).split("\n");
  const found = lines
    .filter((line) => line.trim())
    .flatMap((line) => [...typesIn(parse(line), "")]);
  const types = new Map([...found, ...found.filter(([, type]) => type === "string")]);
  const fields = [...types].map(([path, type]) => ({ path, type }));
  return {
    fields: fields.filter(({ path }) => !TAG.test(path)),
    doubt: `Only fields of the newest ${SAMPLED_EVENTS} events are known without the query scope.`,
  };
}

/**
 * @param {Stream} stream
 * @param {AbortSignal} signal
 */
async function summarisedFields(stream, signal) {
  /** @type {Fields} */
  const answer = await call(streamPath(stream, "fields", { top: "1" }), { signal });
  const fields = answer.fields.toSorted((a, b) => b.count - a.count);
  const isPartial = answer.truncated || answer.record_lag > 0;
  return { fields, doubt: isPartial ? "The stream may have fields that weir has not listed." : "" };
}

/**
 * @param {Context} context
 * @param {string} text
 * @param {AbortSignal} signal
 */
export async function searchFor({ stream, access }, text, signal) {
  const find = access.scopes.includes("query") ? summarisedFields : sampledFields;
  const { fields, doubt } = await find(stream, signal);
  const isNumber = JSON_NUMBER.test(text);
  /** @param {string} field */
  const contains = (field) => ({ field, op: "contains", value: text, ignore_case: true });
  const conditions = fields.flatMap((field) => {
    // No path leads to a member without a name.
    if (field.path.split(".").includes("") || field.type === "boolean") return [];
    const path = pathOf(field);
    // A field of type string may hold numbers too.
    const equals = isNumber ? [{ field: path, op: "eq", value: text }] : [];
    return field.type === "string" ? [contains(path), ...equals] : equals;
  });
  const used = conditions.slice(0, MOST_FIELDS);
  const paths = [...new Set(used.map(({ field }) => field))];
  const unsearched = new Set(conditions.slice(MOST_FIELDS).map(({ field }) => field)).size;
  const excess = unsearched > 0 ? `It leaves out ${counted(unsearched, "rarer field")}.` : "";
  return {
    filter: { any: [contains("event.kafka_key"), ...used] },
    paths,
    doubt: `${doubt} ${excess}`.trim(),
  };
}
