// An event as it arrived. It is parsed only if it is shown, which most of a flood never is.

import { clip } from "./format.js";
import { parse, plain, stringify } from "./json.js";
import { backticked } from "./paths.js";

/** @typedef {import("./json.js").Json} Json */
/** @typedef {Place & {time: string}} Tags */
/** @typedef {{title: string, key: string | null, pairs: [string, string][], isBare: boolean}} Digest */

export const TOMBSTONE = "Tombstone";
const TITLES = ["name", "title", "message"];
const TIME = /^\d{4}-\d\d-\d\dT/;
const TAGS = /"partition":(\d+),"offset":(\d{1,15}),"date_published":"([^"]*)"/g;
const ADDED = ["partition", "offset", "date_published", "kafka_key", "kafka_headers"];
const MOST_PAIRS = 12;
const LONGEST_VALUE = 48;
const LONGEST_TITLE = 200;

/**
 * All that is not an object with members, by path.
 * @param {Map<string, Json>} members
 * @param {(name: string) => string} spell
 * @param {string} prefix
 * @returns {Generator<[string, Json]>}
 */
function* leaves(members, spell, prefix = "") {
  for (const [name, value] of members) {
    const path = prefix + spell(name);
    if (value instanceof Map && value.size > 0) yield* leaves(value, spell, `${path}.`);
    else yield [path, value];
  }
}

/** @param {Json} key */
export const keyText = (key) => (key === null || typeof key === "string" ? key : stringify(key));

export class StreamEvent {
  /** @type {Digest | undefined} */
  #digest;
  /** @type {Tags | undefined} */
  #tags;

  /**
   * @param {string} text
   * @param {string[]} fields those that the request keeps
   */
  constructor(text, fields) {
    this.text = text;
    this.fields = fields;
  }

  /** The event without what weir has added, and the record's key and headers. */
  parts() {
    const value = /** @type {Map<string, any>} */ (parse(this.text));
    /** @type {Map<string, any>} */
    const event = value.get("event");
    /** @type {{key: Json, headers: Map<string, Json>}} */
    const { key, headers } = {
      key: event.get("kafka_key") ?? null,
      headers: event.get("kafka_headers") ?? new Map(),
    };
    for (const name of ADDED) event.delete(name);
    if (event.size === 0) value.delete("event");
    return { key, headers, value };
  }

  /** A row for CSV. Backticks keep a name with a dot apart from a nested one. */
  cells() {
    const members = /** @type {Map<string, Json>} */ (parse(this.text));
    return new Map(leaves(members, (name) => (/[.`]/.test(name) ? backticked(name) : name)));
  }

  get tags() {
    return (this.#tags ??= this.#findTags());
  }

  /** @returns {Tags} */
  #findTags() {
    const found = [...this.text.matchAll(TAGS)];
    // With more than one, the event has members that look like tags.
    if (found.length === 1) {
      const [, partition, offset, time] = found[0];
      return { partition: Number(partition), offset: Number(offset), time };
    }
    const { partition, offset, date_published: time } = plain(parse(this.text)).event;
    return { partition, offset, time };
  }

  /** What a row shows. */
  get digest() {
    return (this.#digest ??= this.#summarise());
  }

  /** @returns {Digest} */
  #summarise() {
    const { key, value: members } = this.parts();
    const shownKey = keyText(key) && clip(String(keyText(key)), LONGEST_VALUE);
    if (members.size === 1 && stringify(members.get("event") ?? null) === '{"type":"delete"}') {
      // `fields` can cut a delete down to the same text.
      const isSure = !this.fields.some((path) => /^event(\.|$)/.test(path));
      const title = isSure ? TOMBSTONE : "Tombstone or delete";
      return { title, key: shownKey, pairs: [], isBare: true };
    }
    const own = [...leaves(members, String)].filter(
      ([, value]) => !Array.isArray(value) && !(value instanceof Map),
    );
    const texts = own.filter(([, value]) => typeof value === "string" && value.trim());
    const named = texts.find(([path]) => TITLES.includes(path.toLowerCase())) ?? texts[0];
    const others = own.filter((leaf) => leaf !== named).map(([path, v]) => [path, String(v)]);
    // Where not all fit, long text and times say least at a glance.
    const telling = others.filter(
      ([, value]) => value.length <= LONGEST_VALUE && !TIME.test(value),
    );
    return {
      title: named ? clip(String(named[1]), LONGEST_TITLE) : "Untitled event",
      key: shownKey,
      pairs: (others.length > MOST_PAIRS ? telling : others)
        .slice(0, MOST_PAIRS)
        .map(([path, value]) => [clip(path, LONGEST_VALUE), clip(value, LONGEST_VALUE)]),
      isBare: false,
    };
  }
}
