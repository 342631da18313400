// An event as it arrived. It is parsed only if it is shown, which most of a flood never is.

import { clip } from "./format.js";
import { parse, plain } from "./json.js";

/** @typedef {import("./json.js").Json} Json */
/** @typedef {Place & {time: string, title: string, pairs: [string, string][]}} Digest */

const TITLES = ["name", "title", "message"];
const TIME = /^\d{4}-\d\d-\d\dT/;
const MOST_PAIRS = 12;
const LONGEST_VALUE = 48;
const LONGEST_TITLE = 200;

/**
 * The scalars that no array holds, by path.
 * @param {Map<string, Json>} members
 * @param {string} prefix
 * @returns {Generator<[string, Json]>}
 */
function* leaves(members, prefix) {
  for (const [name, value] of members) {
    if (value instanceof Map) yield* leaves(value, `${prefix}${name}.`);
    else if (!Array.isArray(value)) yield [prefix + name, value];
  }
}

export class StreamEvent {
  /** @type {Digest | undefined} */
  #digest;

  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  members() {
    return /** @type {Map<string, Json>} */ (parse(this.text));
  }

  /** What a row shows. */
  get digest() {
    return (this.#digest ??= this.#summarise());
  }

  /** @returns {Digest} */
  #summarise() {
    const members = this.members();
    const { partition, offset, date_published: time } = plain(members.get("event") ?? null);
    const own = [...leaves(members, "")].filter(
      ([path]) => !/^event\.(partition|offset|date_published)$/.test(path),
    );
    const texts = own.filter(([, value]) => typeof value === "string" && value.trim());
    const named = texts.find(([path]) => TITLES.includes(path.toLowerCase())) ?? texts[0];
    const others = own.filter((leaf) => leaf !== named).map(([path, v]) => [path, String(v)]);
    // Where not all fit, long text and times say least at a glance.
    const telling = others.filter(
      ([, value]) => value.length <= LONGEST_VALUE && !TIME.test(value),
    );
    return {
      partition,
      offset,
      time,
      title: named ? clip(String(named[1]), LONGEST_TITLE) : "Untitled event",
      pairs: (others.length > MOST_PAIRS ? telling : others)
        .slice(0, MOST_PAIRS)
        .map(([path, value]) => [clip(path, LONGEST_VALUE), clip(value, LONGEST_VALUE)]),
    };
  }
}
