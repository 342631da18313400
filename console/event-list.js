// The list of events, newest first. Only the rows in sight exist, so a flood costs no more to draw.

import { div, fill, h, newId, span } from "./dom.js";
import { NewestEvents } from "./newest-events.js";
import { serverNow } from "./time.js";

/** @typedef {import("./event.js").StreamEvent} StreamEvent */

const ROW_HEIGHT = 56;
const SPARE_ROWS = 2;

/** @param {StreamEvent} event */
function rowOf({ tags: { partition, offset, time }, digest: { title, key, pairs, isBare } }) {
  const isToday = time.startsWith(new Date(serverNow()).toISOString().slice(0, 10));
  const shownTime = isToday ? time.slice(11, -1) : time.slice(0, -5).replace("T", " ");
  const values = pairs.map(([path, value]) =>
    span("", span("name", path), " ", h("bdi", {}, value)),
  );
  const row = h(
    "div",
    { class: isBare ? "event bare" : "event", role: "option", id: newId() },
    div(
      "row",
      h("bdi", { class: "title" }, title),
      key && h("bdi", { class: "key", title: "The record's key" }, key),
    ),
    h("time", { datetime: time }, `${shownTime} UTC`),
    span("pairs", ...values),
    span("place", `p${partition} #${offset}`),
  );
  row.style.height = `${ROW_HEIGHT}px`;
  return row;
}

export class EventList {
  events = new NewestEvents();
  /** @type {{event: StreamEvent, place: number} | undefined} the first row of the last draw */
  #anchor;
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

  get selected() {
    return this.#selected;
  }

  clear() {
    this.events = new NewestEvents();
    this.element.scrollTop = 0;
    this.deselect();
  }

  deselect() {
    this.#selected = undefined;
    this.on.change();
  }

  draw() {
    const { element, events } = this;
    const { length } = events;
    this.#sheet.style.height = `${length * ROW_HEIGHT}px`;
    // What is being read further down stays where it is.
    const moved = events.placeOf(this.#anchor?.event) - (this.#anchor?.place ?? 0);
    if (element.scrollTop > 0 && moved > 0) element.scrollTop += moved * ROW_HEIGHT;

    const first = Math.max(Math.floor(element.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const end = first + Math.ceil(element.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    this.#anchor = first < length ? { event: events.at(first), place: first } : undefined;
    const rows = new Map();
    for (let place = first; place < Math.min(end, length); place++) {
      const event = events.at(place);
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
    const { element, events } = this;
    const { length } = events;
    const page = Math.floor(element.clientHeight / ROW_HEIGHT);
    const selected = events.placeOf(this.#selected);
    const place = selected < 0 ? Math.ceil(element.scrollTop / ROW_HEIGHT) : selected;
    const step = selected < 0 ? 0 : 1;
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
    this.#anchor = undefined;
    this.#open(events.at(next));
  }
}
