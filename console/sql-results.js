// A query's rows as a table that grows while they arrive.

import { h } from "./dom.js";
import { clip } from "./format.js";
import { Digits, parse, stringify } from "./json.js";

/** @typedef {import("./json.js").Json} Json */

const MOST_ROWS = 1000;
const MOST_CELLS = 20_000;
const LONGEST_CELL = 300;

/** @param {Json} value */
function cellOf(value) {
  const text = clip(typeof value === "string" ? value : stringify(value), LONGEST_CELL);
  const kind = value === null ? "null" : value instanceof Digits && "number";
  return h("td", { class: kind, title: text.length > 40 && text }, text);
}

export class ResultTable {
  rows = 0;
  #columns = 1;
  /** @type {string[]} */
  #waiting = [];
  #head = h("tr");
  #body = h("tbody");
  element = h(
    "div",
    { class: "rows", tabindex: 0, role: "region", "aria-label": "Rows" },
    h("table", {}, h("thead", {}, this.#head), this.#body),
  );

  get isFull() {
    return this.rows >= MOST_ROWS || this.rows * this.#columns >= MOST_CELLS;
  }

  /** @param {string} line a row as JSON */
  add(line) {
    if (this.rows++ === 0) {
      const first = /** @type {Map<string, Json>} */ (parse(line));
      this.#columns = first.size;
      for (const name of first.keys()) this.#head.append(h("th", { scope: "col" }, name));
    }
    this.#waiting.push(line);
  }

  draw() {
    for (const line of this.#waiting.splice(0)) {
      const row = /** @type {Map<string, Json>} */ (parse(line));
      this.#body.append(h("tr", {}, ...[...row.values()].map(cellOf)));
    }
  }
}
