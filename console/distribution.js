// How a field's values are spread: at a glance, and in full.

import { addressOf } from "./address.js";
import { barList, meter } from "./charts.js";
import { div, h, span } from "./dom.js";
import { filterText } from "./filters.js";
import { clip, count, label, percent, size } from "./format.js";
import { pathOf } from "./paths.js";
import { paramsOf } from "./request.js";
import { figures } from "./widgets.js";

const GLANCED_VALUES = 5;
const LONGEST_VALUE = 80;
/** weir leaves longer strings out of the least, the greatest and the most frequent. */
const LONGEST_COUNTED_TEXT = 256;

/**
 * Whether some event is sure to have several values, in an array.
 * @param {Field} field
 */
const hasSeveral = ({ top, count: events }) =>
  top.reduce((sum, entry) => sum + entry.count, 0) > events;

/**
 * weir keeps quantiles as doubles, and only a sample of many.
 * @param {Field} field
 * @param {"p50" | "p90" | "p99"} name
 */
function quantileOf({ quantiles, error }, name) {
  if (!quantiles) return null;
  const value = Number(quantiles[name]);
  if (Math.abs(value) > Number.MAX_SAFE_INTEGER) return `≈ ${value.toExponential(14)}`;
  return error?.quantiles ? `≈ ${value}` : String(value);
}

/** @param {Field} field */
export function distinctOf({ distinct, error }) {
  if (distinct === null) return "–";
  return `${error?.distinct ? "≈ " : ""}${count(distinct)}`;
}

/** @param {Field} field */
export function glanceAt(field) {
  const { top, min, max, length, quantiles, count: total } = field;
  const common = top.slice(0, GLANCED_VALUES).filter((entry) => entry.count / total >= 0.02);
  if (common.length > 0) {
    const names = common.map(({ value }) => clip(label(value), LONGEST_VALUE)).join(", ");
    // The shares of an array's values overlap, so they cannot be stacked.
    const stacked = hasSeveral(field) ? common.slice(0, 1) : common;
    const shares = stacked.map((entry) => Math.min(entry.count / total, 1));
    return div("glance", meter(...shares), h("bdi", { class: "note" }, names));
  }
  if (length && length.min === length.max) return span("note", `text of ${size(length.max)}`);
  if (length) return span("note", `text of ${size(length.min)} to ${size(length.max)}`);
  return span("note", `${min} to ${max}`, quantiles && `, median ${quantileOf(field, "p50")}`);
}

/**
 * @param {Field} field
 * @param {Stream} stream
 */
export function distributionOf(field, stream) {
  const { top, min, max, length, quantiles, error } = field;
  const hasLongTexts = length && length.max > LONGEST_COUNTED_TEXT;
  const among = hasLongTexts ? " short text" : length && quantiles ? " text" : "";
  /** @type {[string, Scalar | null | undefined][]} */
  const facts = [
    ["Events", count(field.count)],
    ["Distinct", distinctOf(field)],
    [`Least${among}`, min],
    [length ? "Median number" : "Median", quantileOf(field, "p50")],
    ["90th percentile", quantileOf(field, "p90")],
    ["99th percentile", quantileOf(field, "p99")],
    [`Greatest${among}`, max],
    ["Mean length", length && size(length.mean)],
  ];
  const known = facts.flatMap(([name, value]) =>
    value === null || value === undefined
      ? []
      : [/** @type {[string, string]} */ ([name, clip(label(value), LONGEST_VALUE)])],
  );
  const sign = error?.top ? "≥ " : "";
  const rows = top.map(({ value, count: times }) => {
    const request = paramsOf({ filters: [filterText(pathOf(field), "eq", String(value))] });
    const share = times / field.count;
    return {
      name: h("a", { href: addressOf(stream.name, "stream", request) }, label(value)),
      share: Math.min(share, 1),
      figure: `${sign}${count(times)} · ${share > 1 ? `${count(share)} an event` : percent(share)}`,
    };
  });
  const sentences = [
    "The most frequent values, as a share of the events that have this field.",
    "In an array, each element counts.",
    error?.top && `Counts may be up to ${count(error.top)} too low.`,
    hasLongTexts && `Text over ${LONGEST_COUNTED_TEXT} bytes is left out.`,
    "Pick one to see its events.",
  ];
  const caption =
    rows.length > 0
      ? sentences.filter(Boolean).join(" ")
      : "No value is listed, since they are too long or too many.";
  const values = div("stack tight", h("p", { class: "note" }, caption), barList(rows));
  return div("distribution", values, figures("", known));
}
