// The server's clock, and the times that weir takes.

import { DAY, HOUR, MINUTE, SECOND } from "./format.js";

/** The header `Date` has whole seconds, and takes a while to arrive. */
const SLIGHT_SKEW = 5 * SECOND;
const UNITS = new Map([
  ["ms", 1],
  ["s", SECOND],
  ["m", MINUTE],
  ["h", HOUR],
  ["d", DAY],
]);

let skew = 0;

/** @param {Response} response */
export function setClockBy(response) {
  const difference = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  if (!Number.isNaN(difference)) skew = Math.abs(difference) > SLIGHT_SKEW ? difference : 0;
}

export const serverNow = () => Date.now() + skew;

/**
 * A time as weir reads it, in milliseconds. NaN if it is none.
 * @param {string} text
 */
export function instantOf(text) {
  const now = serverNow();
  if (text === "now") return now;
  if (text === "today") return now - (now % DAY);
  if (text === "yesterday") return now - (now % DAY) - DAY;
  if (/^-(\d+(ms|[smhd]))+$/.test(text)) {
    const parts = [...text.matchAll(/(\d+)([a-z]+)/g)];
    return parts.reduce((time, [, n, unit]) => time - Number(n) * Number(UNITS.get(unit)), now);
  }
  if (/^\d+(\.\d+)?$/.test(text)) {
    let time = Number(text) * SECOND;
    while (time >= 1e14) time /= 1000;
    return time;
  }
  if (!/^\d{4}-\d\d-\d\d/.test(text)) return NaN;
  const lacksZone = /[T ][\d:.]+$/.test(text);
  return Date.parse(text.replace(" ", "T") + (lacksZone ? "Z" : ""));
}
