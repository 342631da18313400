// Numbers, sizes and times as text. Times are in UTC, as weir reads and writes them.

const GROUPED = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const SIZE_UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @param {number | bigint} number */
export const count = (number) => GROUPED.format(number);

/** @param {number} number */
export const compact = (number) => COMPACT.format(number);

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), SIZE_UNITS.length - 1);
  return `${count(bytes / 1000 ** power)} ${SIZE_UNITS[power]}`;
}

/**
 * Never rounds to none or to all.
 * @param {number} share
 */
export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share < 1 && share > 0.999) return ">99.9%";
  return `${count(share * 100)}%`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  if (milliseconds < SECOND) return `${Math.round(milliseconds)} ms`;
  if (milliseconds < MINUTE) return `${count(milliseconds / SECOND)} s`;
  if (milliseconds < HOUR) return `${count(milliseconds / MINUTE)} min`;
  if (milliseconds < DAY) return `${count(milliseconds / HOUR)} h`;
  return counted(milliseconds / DAY, "day");
}

/**
 * In the shortest unit of time that has at least one.
 * @param {number} number
 * @param {number} milliseconds
 */
export function rate(number, milliseconds) {
  const units = Object.entries({ s: SECOND, min: MINUTE, h: HOUR, day: DAY });
  for (const [unit, length] of units) {
    const each = (number * length) / milliseconds;
    if (each >= 1 || number === 0) return `${count(each)}/${unit}`;
  }
  return `${Number(((number * DAY) / milliseconds).toPrecision(2))}/day`;
}

/**
 * Such as `2026-01-02 03:04:05`, which weir takes back as a time.
 * @param {number | string} time
 */
export const dateTime = (time) => new Date(time).toISOString().replace("T", " ").slice(0, -5);

/** @param {number | string} time */
export const utc = (time) => `${dateTime(time)} UTC`;

/** @param {number} time */
export const clock = (time) => dateTime(time).slice(-8);

/**
 * @param {string} text
 * @param {number} most
 */
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/**
 * A value as a label, which an empty string would leave blank.
 * @param {Scalar} value
 */
export const label = (value) => (value === "" ? '""' : String(value));
