// The latest events, newest first. Only the rows in sight exist, so a flood costs no more to draw.

import { div, fill, h, newId, span } from "./dom.js";

/** @typedef {import("./event.js").StreamEvent} StreamEvent */

export const MOST_EVENTS = 1000;
const MOST_CHARACTERS = 64_000_000;
const ROW_HEIGHT = 56;
const SPARE_ROWS = 2;

/** @param {StreamEvent} event */
function rowOf({ digest: { partition, offset, time, title, pairs } }) {
  const isToday = time.startsWith(new Date().toISOString().slice(0, 10));
  const values = pairs.map(([path, value]) =>
    span("", span("name", path), " ", h("bdi", {}, value)),
  );
  const row = h(
    "div",
    { class: "event", role: "option", id: newId() },
    h("bdi", { class: "title" }, title),
    h(
      "time",
      { datetime: time },
      time.slice(isToday ? 11 : 0, isToday ? -1 : -5).replace("T", " "),
    ),
    span("pairs", ...values),
    span("place", `p${partition} #${offset}`),
  );
  row.style.height = `${ROW_HEIGHT}px`;
  return row;
}

export class EventList {
  /** @type {StreamEvent[]} oldest first */
  #events = [];
  #characters = 0;
  #addedSinceDraw = 0;
  /** @type {Map<StreamEvent, HTMLElement>} */
  #rows = new Map();
  /** @type {StreamEvent | undefined} */
  #selected;
  #sheet = div("sheet");

  /**
   * @param {object} on
   * @param {() => void} on.change the list needs drawing
   * @param {(event: StreamEvent) => void} on.open
   */
  constructor(on) {
    this.on = on;
    /** @type {StreamEvent | undefined} */
    let pressed;
    this.element = h(
      "div",
      {
        class: "events",
        role: "listbox",
        "aria-label": "Events",
        tabindex: 0,
        onscroll: on.change,
        onkeydown: (/** @type {KeyboardEvent} */ event) => this.#onKey(event),
        // Rows move between a press and its release, and the press is what was aimed.
        onpointerdown: (/** @type {{target: Node}} */ { target }) => {
          pressed = [...this.#rows].find(([, row]) => row.contains(target))?.[0];
        },
        onclick: () => pressed && this.#open(pressed),
      },
      this.#sheet,
    );
    new ResizeObserver(on.change).observe(this.element);
  }

  get length() {
    return this.#events.length;
  }

  get isFull() {
    return this.length >= MOST_EVENTS || this.#characters >= MOST_CHARACTERS;
  }

  /** @param {StreamEvent} event */
  add(event) {
    while (this.isFull) this.#characters -= this.#events.shift()?.text.length ?? 0;
    this.#events.push(event);
    this.#characters += event.text.length;
    this.#addedSinceDraw++;
  }

  /**
   * Returns the events that it has removed.
   * @param {(event: StreamEvent) => boolean} isGone
   */
  remove(isGone) {
    const removed = this.#events.filter(isGone);
    this.#events = this.#events.filter((event) => !isGone(event));
    for (const event of removed) this.#characters -= event.text.length;
    return removed;
  }

  get selected() {
    return this.#selected;
  }

  /** A replay comes partition by partition. */
  sortByTime() {
    this.#events.sort((a, b) => Date.parse(a.digest.time) - Date.parse(b.digest.time));
  }

  clear() {
    this.#events = [];
    this.#characters = 0;
    this.element.scrollTop = 0;
    this.deselect();
  }

  deselect() {
    this.#selected = undefined;
    this.on.change();
  }

  draw() {
    const { element, length } = this;
    this.#sheet.style.height = `${length * ROW_HEIGHT}px`;
    // What is being read further down stays where it is.
    if (element.scrollTop > 0 && this.#addedSinceDraw > 0) {
      element.scrollTop += this.#addedSinceDraw * ROW_HEIGHT;
    }
    this.#addedSinceDraw = 0;

    const first = Math.max(Math.floor(element.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const end = first + Math.ceil(element.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const rows = new Map();
    for (let place = first; place < Math.min(end, length); place++) {
      const event = this.#events[length - 1 - place];
      const row = this.#rows.get(event) ?? rowOf(event);
      row.ariaSelected = String(event === this.#selected);
      row.ariaPosInSet = String(place + 1);
      row.ariaSetSize = String(length);
      rows.set(event, row);
    }
    this.#sheet.style.paddingTop = `${first * ROW_HEIGHT}px`;
    this.#place([...rows.values()]);
    this.#rows = rows;
    const active = rows.get(this.#selected);
    if (active) element.setAttribute("aria-activedescendant", active.id);
    else element.removeAttribute("aria-activedescendant");
  }

  /**
   * Leaves rows that stay in the page, since taking one out would cancel a press on it.
   * @param {HTMLElement[]} rows
   */
  #place(rows) {
    if (!rows.some((row) => row.isConnected)) return fill(this.#sheet, ...rows);
    for (const row of this.#rows.values()) if (!rows.includes(row)) row.remove();
    rows.forEach((row, index) => {
      const present = this.#sheet.children[index] ?? null;
      if (present !== row) this.#sheet.insertBefore(row, present);
    });
  }

  /** @param {StreamEvent} event */
  #open(event) {
    this.#selected = event;
    this.on.open(event);
    this.on.change();
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const { element, length } = this;
    const page = Math.floor(element.clientHeight / ROW_HEIGHT);
    const index = this.#selected ? this.#events.indexOf(this.#selected) : -1;
    const place = index < 0 ? Math.ceil(element.scrollTop / ROW_HEIGHT) : length - 1 - index;
    const step = index < 0 ? 0 : 1;
    const wanted = new Map([
      ["Enter", place],
      ["ArrowDown", place + step],
      ["ArrowUp", place - step],
      ["PageDown", place + page],
      ["PageUp", place - page],
      ["Home", 0],
      ["End", length - 1],
    ]).get(event.key);
    if (wanted === undefined || length === 0) return;
    event.preventDefault();
    const next = Math.min(Math.max(wanted, 0), length - 1);
    const lowest = (next + 1) * ROW_HEIGHT - element.clientHeight;
    element.scrollTop = Math.min(Math.max(element.scrollTop, lowest), next * ROW_HEIGHT);
    this.#addedSinceDraw = 0;
    this.#open(this.#events[length - 1 - next]);
  }
}
