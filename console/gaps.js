// Tells of gaps. They stay above the list, where a flood cannot push them out of sight.

import { div, fill, h } from "./dom.js";
import { count, counted } from "./format.js";
import { warning } from "./states.js";
import { disclosure } from "./widgets.js";

const MOST_LISTED = 100;

/** @param {Gap} gap */
function describe({ partition, reason, from, to }) {
  const expired = from === null ? `records before offset ${to}` : `offsets ${from} up to ${to}`;
  const what = {
    expired: `${expired} are no longer kept`,
    ahead: `offset ${to} is past the end, which is ${from}`,
    recreated: `the topic was made anew, so reading goes on at offset ${to}`,
    truncated: `Kafka lost offsets ${from} up to ${to} in a leader election, so their events are no longer shown and reading goes on at offset ${from}`,
    skipped: `offsets ${from} up to ${to} are unreadable, and weir is set to skip them`,
  };
  return `Partition ${partition}: ${what[reason]}.`;
}

/**
 * Whether the gap says that the log no longer has an event that was read before it.
 * @param {Gap} gap
 * @param {Place} place
 */
export function takesBack({ partition, reason, from }, place) {
  // The old topic may have had partitions that the new one lacks, and no gap names those.
  if (reason === "recreated") return true;
  return reason === "truncated" && place.partition === partition && place.offset >= (from ?? 0);
}

export function gapNotice() {
  const element = div("gaps");
  /** @type {Gap[]} */
  let listed = [];
  let total = 0;

  /** @param {Gap[]} gaps */
  function add(gaps) {
    total += gaps.length;
    listed = [...listed, ...gaps].slice(-MOST_LISTED);
    const items = listed.map((gap) => h("li", {}, describe(gap)));
    if (total > listed.length) items.push(h("li", {}, `And ${count(total - listed.length)} more.`));
    const headline = `${counted(total, "gap")}: some of what was asked for cannot be read.`;
    fill(element, warning(disclosure([headline], () => [h("ul", {}, ...items)], total === 1)));
  }

  function clear() {
    [listed, total] = [[], 0];
    fill(element);
  }

  return { element, add, clear };
}
