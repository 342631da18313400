// Saves files, and writes rows as CSV and NDJSON.

import { button, h, icon } from "./dom.js";
import { MINUTE } from "./format.js";
import { stringify } from "./json.js";

/** @typedef {import("./json.js").Json} Json */

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const FORMULA = /^[=+\-@\t\r]/;

/**
 * @param {string} name
 * @param {Blob} content
 */
export function save(name, content) {
  const href = URL.createObjectURL(content);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), MINUTE);
}

/**
 * As weir's own CSV: text that a spreadsheet would run gets a `'` before it.
 * @param {Json | undefined} value
 */
function cellOf(value) {
  if (value === null || value === undefined) return "";
  let text = typeof value === "string" ? value : stringify(value);
  if (FORMULA.test(text) && !NUMBER.test(text)) text = `'${text}`;
  return text === "" || /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/**
 * It has a column for each name that any row has.
 * @param {Map<string, Json>[]} rows
 */
export function csvOf(rows) {
  const names = [...new Set(rows.flatMap((row) => [...row.keys()]))];
  const records = [names, ...rows.map((row) => names.map((name) => row.get(name)))];
  // Readers skip an empty line, which a lone null would be.
  const lines = records.map((cells) => `${cells.map(cellOf).join(",") || '""'}\r\n`);
  return new Blob(lines, { type: "text/csv" });
}

/** @param {string[]} lines */
export function ndjsonOf(lines) {
  const ended = lines.map((line) => `${line.trim()}\n`);
  return new Blob(ended, { type: "application/x-ndjson" });
}

/**
 * @param {string} format
 * @param {() => unknown} onclick
 */
export function downloadButton(format, onclick) {
  const attributes = { class: "small", "aria-label": `Download ${format}`, onclick };
  return button(attributes, icon("download"), format);
}
