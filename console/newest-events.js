// The newest events by timestamp, up to a limit. Each partition's stay in the order of their offsets.

/** @typedef {import("./event.js").StreamEvent} StreamEvent */

import { serverNow } from "./time.js";

export const MOST_EVENTS = 1000;
const MOST_CHARACTERS = 64_000_000;

export class NewestEvents {
  /** @type {{event: StreamEvent, rank: number}[]} oldest first */
  #entries = [];
  /** @type {Map<number, number>} */
  #lastRanks = new Map();
  #characters = 0;
  /** How many have made room for newer ones. */
  dropped = 0;

  get length() {
    return this.#entries.length;
  }

  get isFull() {
    return this.length >= MOST_EVENTS || this.#characters >= MOST_CHARACTERS;
  }

  /** @param {number} place from 0 for the newest */
  at(place) {
    return this.#entries[this.length - 1 - place].event;
  }

  /**
   * -1 if it is not kept.
   * @param {StreamEvent | undefined} event
   */
  placeOf(event) {
    const index = this.#entries.findLastIndex((entry) => entry.event === event);
    return index < 0 ? -1 : this.length - 1 - index;
  }

  newestFirst() {
    return this.#entries.map(({ event }) => event).reverse();
  }

  /** @param {StreamEvent} event */
  add(event) {
    const { partition, time } = event.tags;
    // A timestamp in the future would keep its partition above all others.
    const stamp = Math.min(Date.parse(time) || 0, serverNow());
    const rank = Math.max(stamp, this.#lastRanks.get(partition) ?? 0);
    this.#lastRanks.set(partition, rank);
    const before = this.#entries.findLastIndex((entry) => entry.rank <= rank);
    this.#entries.splice(before + 1, 0, { event, rank });
    this.#characters += event.text.length;

    const oldestSize = () => this.#entries[0].event.text.length;
    while (this.length > MOST_EVENTS || this.#characters - oldestSize() >= MOST_CHARACTERS) {
      this.#characters -= oldestSize();
      this.#entries.shift();
      this.dropped++;
    }
  }

  /** @param {(event: StreamEvent) => boolean} isGone */
  remove(isGone) {
    this.#entries = this.#entries.filter(({ event }) => !isGone(event));
    this.#characters = this.#entries.reduce((sum, { event }) => sum + event.text.length, 0);
    this.#lastRanks = new Map(this.#entries.map(({ event, rank }) => [event.tags.partition, rank]));
  }
}
