// The sets of records that a query can read, and what a result from each leaves out.

import { counted } from "./format.js";

/** @typedef {import("./sql-plan.js").Query} Query */

export const SETS = new Map([
  ["HOT", { choice: "Log", source: "the log" }],
  ["COLD", { choice: "Archive", source: "the archive" }],
  ["MERGED", { choice: "Log and archive", source: "the log and the archive" }],
]);

/** @param {Query} query */
export function sourceOf({ sql, set }) {
  const source = `from ${SETS.get(set)?.source} (${set})`;
  const hasLatest = set !== "MERGED" && /\blatest\s*\(/i.test(sql);
  return hasLatest ? `${source}, but latest() from both` : source;
}

/**
 * What the set lacks of the streams that the query names.
 * @param {Query} query
 * @param {Stream[]} streams
 */
export function omissionsOf({ sql, set }, streams) {
  const ofSet = sql.toLowerCase().replace(/\blatest\s*\([^)]*\)/g, "");
  const words = new Set(ofSet.match(/[\w-]+(?:\.[\w-]+)*/g));
  const named = streams.filter(({ name, topic }) =>
    [name, topic].some((each) => words.has(each.toLowerCase())),
  );
  return named.flatMap(({ name, start, archive }) => {
    if (set === "COLD" && !archive) return [`${name} has no archive.`];
    if (set === "COLD" && archive?.record_lag) {
      return [`The archive lacks the newest ${counted(archive.record_lag, "record")} of ${name}.`];
    }
    const archived = Object.entries(archive?.start ?? {});
    if (set === "HOT" && archived.some(([partition, offset]) => offset < start[partition])) {
      return [`The archive has older records of ${name}. Choose “Log and archive” for those.`];
    }
    return [];
  });
}
