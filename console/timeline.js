// A stream's totals over time, in intervals that suit a chart.

import { call, streamPath } from "./api.js";
import { clock, dateTime, DAY, HOUR, MINUTE, SECOND } from "./format.js";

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
 * @param {Stream} stream
 * @param {number | null} reach how far back from now, or null for all that is kept
 * @param {AbortSignal} signal
 */
export async function loadTimeline(stream, reach, signal) {
  /** @type {Record<string, string>} */
  const range = reach ? { since: `-${reach / SECOND}s` } : {};
  /** @type {Stats} */
  const extent = await call(streamPath(stream, "stats", range), { signal });
  const now = Date.now();
  const newest = extent.last_time ? Date.parse(extent.last_time) : now;
  const oldest = extent.first_time ? Date.parse(extent.first_time) : now;
  const last = reach ? Math.max(newest, now) : newest;
  const first = Math.min(oldest, last - (reach ?? SHORTEST_SPAN));
  const interval =
    INTERVALS.find((each) => (last - first) / each <= MOST_COLUMNS) ?? Math.max(...INTERVALS);

  /** @type {Stats} */
  const stats = await call(
    streamPath(stream, "stats", { ...range, interval: `${interval / SECOND}s` }),
    { signal },
  );
  const totals = new Map(stats.timeline?.map((entry) => [Date.parse(entry.time), entry]));

  /** @param {keyof Totals} measure */
  function points(measure) {
    const start = Math.floor(first / interval) * interval;
    const length = Math.min(Math.floor((last - start) / interval), MOST_COLUMNS + 1) + 1;
    return Array.from({ length }, (_, index) => {
      const at = start + index * interval;
      const value = totals.get(at)?.[measure] ?? 0;
      return { at, value, tick: tickOf(at, interval), name: `${dateTime(at)} UTC` };
    });
  }

  return { stats, range, interval, points, span: last - first };
}
