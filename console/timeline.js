// A stream's totals over time, in intervals that suit a chart.

import { ApiError, call, streamPath } from "./api.js";
import { clock, dateTime, DAY, HOUR, MINUTE, SECOND, utc } from "./format.js";
import { serverNow } from "./time.js";

const MOST_COLUMNS = 100;
const SHORTEST_SPAN = MINUTE;
const INTERVALS = [
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * MINUTE),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR),
  ...[1, 2, 7, 30, 365, 36_500].map((days) => days * DAY),
];

/**
 * @param {number} time
 * @param {number} interval
 */
function tickOf(time, interval) {
  if (interval >= DAY) return dateTime(time).slice(0, 10);
  if (interval >= 30 * MINUTE) return dateTime(time).slice(5, 16);
  return interval >= MINUTE ? clock(time).slice(0, 5) : clock(time);
}

/**
 * @param {number} time
 * @param {number} interval
 */
const floor = (time, interval) => Math.floor(time / interval) * interval;

/** @param {number} span */
const intervalFor = (span) =>
  INTERVALS.find((each) => span / each <= MOST_COLUMNS) ?? Math.max(...INTERVALS);

/**
 * @param {Stream} stream
 * @param {Record<string, string>} range
 * @param {number} interval
 * @param {AbortSignal} signal
 * @returns {Promise<Stats>}
 */
function statsBy(stream, range, interval, signal) {
  const query = { ...range, interval: `${interval / SECOND}s` };
  return call(streamPath(stream, "stats", query), { signal });
}

/**
 * @param {Stream} stream
 * @param {AbortSignal} signal
 */
async function loadAll(stream, signal) {
  /** @param {Stats} stats */
  function extentOf({ first_time: oldest, last_time: newest }) {
    const last = newest ? Date.parse(newest) : serverNow();
    return { first: Math.min(oldest ? Date.parse(oldest) : last, last - SHORTEST_SPAN), last };
  }
  const before = extentOf(await call(streamPath(stream, "stats"), { signal }));
  const interval = intervalFor(before.last - before.first);
  const stats = await statsBy(stream, {}, interval, signal);
  return { stats, range: {}, interval, ...extentOf(stats) };
}

/**
 * The range starts with an interval, so that no interval is partly in it.
 * @param {Stream} stream
 * @param {number} reach
 * @param {number} interval
 * @param {AbortSignal} signal
 * @returns {ReturnType<typeof loadAll>}
 */
async function loadRecent(stream, reach, interval, signal) {
  const first = floor(serverNow() - reach, interval);
  const range = { since: new Date(first).toISOString() };
  try {
    const stats = await statsBy(stream, range, interval, signal);
    return { stats, range, interval, first, last: serverNow() };
  } catch (error) {
    // Old timestamps among the new records can fill more intervals than weir lists.
    const longer = INTERVALS.find((each) => each >= 4 * interval);
    if (!longer || !(error instanceof ApiError && error.status === 422)) throw error;
    return loadRecent(stream, reach, longer, signal);
  }
}

/**
 * `stats` covers the offsets that the time picks, and `totals` only the records stamped within it.
 * @param {Stream} stream
 * @param {number | null} reach how far back from now, or null for all that the log keeps
 * @param {AbortSignal} signal
 */
export async function loadTimeline(stream, reach, signal) {
  const loaded = reach
    ? await loadRecent(stream, reach, intervalFor(reach), signal)
    : await loadAll(stream, signal);
  const { stats, interval, first, last } = loaded;
  const start = floor(first, interval);
  const entries = (stats.timeline ?? [])
    .map((entry) => ({ ...entry, at: Date.parse(entry.time) }))
    .filter(({ at }) => at >= start && at <= last);
  /** @param {keyof Totals} measure */
  const sum = (measure) => entries.reduce((total, entry) => total + entry[measure], 0);
  const totals = { records: sum("records"), bytes: sum("bytes"), opaque: sum("opaque") };
  const byTime = new Map(entries.map((entry) => [entry.at, entry]));

  /** @param {keyof Totals} measure */
  function points(measure) {
    // A record that came between the two requests may lie far outside the columns.
    const length = Math.min(Math.floor((last - start) / interval) + 1, 2 * MOST_COLUMNS);
    return Array.from({ length }, (_, index) => {
      const at = start + index * interval;
      const value = byTime.get(at)?.[measure] ?? 0;
      return { at, value, tick: tickOf(at, interval), name: utc(at) };
    });
  }

  return { ...loaded, totals, points };
}
