// A text area that lies over a coloured copy of its text.

import { div, fill, h } from "./dom.js";
import { highlight } from "./highlight.js";

/**
 * @param {string} sql
 * @param {() => void} onRun
 * @param {() => void} onEdit
 */
export function sqlEditor(sql, onRun, onEdit) {
  const copy = h("pre", { "aria-hidden": "true" });
  const area = h("textarea", {
    "aria-label": "Query",
    autocapitalize: "off",
    spellcheck: "false",
    oninput,
    onkeydown,
  });

  // The copy gives both their height, and would drop a last empty line.
  function paint() {
    fill(copy, highlight(`${area.value}\n`, "sql"));
  }

  function oninput() {
    paint();
    onEdit();
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    onRun();
  }

  /** @param {string} name */
  function insert(name) {
    const { value, selectionStart: start, selectionEnd: end } = area;
    // Two quoted names that touch would be one name.
    let text = name;
    if (/["\]]/.test(value.charAt(start - 1))) text = `, ${text}`;
    else if (/\w/.test(value.charAt(start - 1))) text = ` ${text}`;
    if (value.charAt(end) === '"') text = `${text}, `;
    area.setRangeText(text, start, end, "end");
    area.focus();
    oninput();
  }

  /**
   * Both count from 1, and the column in code points.
   * @param {number} line
   * @param {number} column
   */
  function moveTo(line, column) {
    const lines = area.value.split("\n");
    const lead = [...(lines[line - 1] ?? "")].slice(0, column - 1).join("");
    const at = [...lines.slice(0, line - 1), lead].join("\n").length;
    area.focus();
    area.setSelectionRange(at, at);
  }

  area.value = sql;
  paint();
  return { element: div("editor", div("", copy, area)), area, insert, moveTo };
}
