// Filters. A request keeps each as text, in JSON or in short form, as the address has it.

import { Digits, parse, stringify } from "./json.js";
import { label } from "./format.js";

/** The operators, and how each reads. */
export const OPERATORS = new Map([
  ["eq", "="],
  ["ne", "≠"],
  ["lt", "<"],
  ["lte", "≤"],
  ["gt", ">"],
  ["gte", "≥"],
  ["prefix", "starts with"],
  ["contains", "contains"],
  ["matches", "matches"],
  ["exists", "exists"],
]);

const ORDERINGS = ["lt", "lte", "gt", "gte"];
export const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;

/**
 * Equality goes by meaning, so its value can stay text. Order goes by the value's type.
 * @param {string} field
 * @param {string} op
 * @param {string} value
 */
export function filterText(field, op, value) {
  const isNumber = ORDERINGS.includes(op) && JSON_NUMBER.test(value);
  return stringify({ field, op, value: isNumber ? new Digits(value) : value });
}

/** @param {string} text */
const isJson = (text) => /^\s*[{[]/.test(text);

/** @param {string} text */
export function isReadable(text) {
  try {
    if (isJson(text)) JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * The filters in a readable text, for a request's body.
 * @param {string} text
 */
export function filtersIn(text) {
  const filters = isJson(text) ? parse(text) : text;
  return Array.isArray(filters) ? filters : [filters];
}

/** @param {string} text */
export function describeFilter(text) {
  const filter = isJson(text) && isReadable(text) && parse(text);
  if (!(filter instanceof Map)) return text;
  const [field, value] = [filter.get("field"), filter.get("value") ?? "true"];
  const op = String(filter.get("op") ?? "eq");
  if (!field || !OPERATORS.has(op) || filter.has("ignore_case")) return text;
  if (op === "exists") return `${field} ${String(value) === "false" ? "is absent" : "exists"}`;
  const operand = typeof value === "string" ? label(value) : stringify(value);
  return `${field} ${OPERATORS.get(op)} ${operand}`;
}
