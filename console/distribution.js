// How a field's values are spread: at a glance, and in full.

import { barList, meter } from "./charts.js";
import { div, h, span } from "./dom.js";
import { clip, count, label, percent, size } from "./format.js";
import { paramsOf } from "./request.js";
import { addressOf, figures } from "./widgets.js";

const GLANCED_VALUES = 5;
const LONGEST_VALUE = 80;

/**
 * An event with an array counts once, but each of its elements is a value.
 * @param {Field} field
 */
function valuesCounted({ top, count: events }) {
  return Math.max(
    events,
    top.reduce((sum, entry) => sum + entry.count, 0),
  );
}

/** @param {Field} field */
export function distinctOf({ distinct, error }) {
  if (distinct === null) return "–";
  return `${error?.distinct ? "≈ " : ""}${count(distinct)}`;
}

/** @param {Field} field */
export function glanceAt(field) {
  const { top, min, max, length, quantiles } = field;
  const total = valuesCounted(field);
  const common = top.slice(0, GLANCED_VALUES).filter((entry) => entry.count / total >= 0.02);
  if (common.length > 0) {
    const names = common.map(({ value }) => clip(label(value), LONGEST_VALUE)).join(", ");
    const shares = common.map((entry) => entry.count / total);
    return div("glance", meter(...shares), h("bdi", { class: "note" }, names));
  }
  if (length && length.min === length.max) return span("note", `text of ${size(length.max)}`);
  if (length) return span("note", `text of ${size(length.min)} to ${size(length.max)}`);
  return span("note", `${min} to ${max}`, quantiles && `, median ${quantiles.p50}`);
}

/**
 * @param {Field} field
 * @param {Stream} stream
 */
export function distributionOf(field, stream) {
  const { path, top, min, max, length, quantiles, error } = field;
  /** @type {[string, Scalar | null | undefined][]} */
  const facts = [
    ["Events", count(field.count)],
    ["Distinct", distinctOf(field)],
    ["Least", min],
    ["Median", quantiles?.p50],
    ["90th percentile", quantiles?.p90],
    ["99th percentile", quantiles?.p99],
    ["Greatest", max],
    ["Mean length", length && size(length.mean)],
  ];
  const known = facts.flatMap(([name, value]) =>
    value === null || value === undefined
      ? []
      : [/** @type {[string, string]} */ ([name, clip(label(value), LONGEST_VALUE)])],
  );
  const rows = top.map(({ value, count: times }) => {
    const filters = [{ field: path, op: "eq", value: String(value) }];
    const request = paramsOf({ fields: [], filters, since: "", until: "" });
    return {
      name: h("a", { href: addressOf(stream.name, "stream", request) }, label(value)),
      share: times / valuesCounted(field),
      figure: `${count(times)} · ${percent(times / valuesCounted(field))}`,
    };
  });
  const margin = error?.top ? ` Counts may be up to ${count(error.top)} too low.` : "";
  const caption =
    rows.length > 0
      ? `The most frequent values. Pick one to watch its events.${margin}`
      : "No value is listed, since they are too long or too many.";
  const values = div("stack tight", h("p", { class: "note" }, caption), barList(rows));
  return div("distribution", values, figures("", known));
}
