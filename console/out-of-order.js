// A time only picks an offset. This warns where records out of order make that differ from the time.

import { call, streamPath } from "./api.js";
import { button, div, fill } from "./dom.js";
import { filterText } from "./filters.js";
import { warning } from "./states.js";
import { instantOf } from "./time.js";

const STAMP = "event.date_published";

/**
 * @param {Context} context
 * @param {(change: Partial<StreamRequest>) => void} onChange
 */
export function outOfOrderNotice({ stream, access }, onChange) {
  const element = div("");
  /** @type {StreamRequest} */
  let request;
  let [from, to] = [NaN, NaN];
  let [hasOlder, lacksLater] = [false, false];

  function filterByStamp() {
    const filters = [...request.filters];
    if (from > 0) filters.push(filterText(STAMP, "gte", new Date(from).toISOString()));
    if (to > 0) filters.push(filterText(STAMP, "lt", new Date(to).toISOString()));
    onChange({ filters, until: request.until && "now" });
  }

  function draw() {
    const notice = warning(
      "Timestamps are out of order here, and a time only picks an offset. ",
      hasOlder && "Some listed events are stamped before From. ",
      lacksLater && "Some records that were written later are stamped before Until, and left out. ",
      button({ class: "link", onclick: filterByStamp }, "Filter by timestamp"),
    );
    fill(element, (hasOlder || lacksLater) && notice);
  }

  /**
   * @param {StreamRequest} started
   * @param {AbortSignal} signal
   */
  async function start(started, signal) {
    request = started;
    from = instantOf(request.since);
    to = request.until === "now" || request.latest ? NaN : instantOf(request.until);
    hasOlder = lacksLater = false;
    draw();
    if (Number.isNaN(to) || !access.scopes.includes("query")) return;
    const path = streamPath(stream, "stats", { since: new Date(to).toISOString() });
    // The list reports a refusal or an outage.
    /** @type {Stats | null} */
    const later = await call(path, { signal }).catch(() => null);
    if (signal.aborted || !later?.first_time) return;
    lacksLater = Date.parse(later.first_time) < to;
    draw();
  }

  /** @param {string} time a listed event's timestamp */
  function check(time) {
    // The server reads a relative time by its own clock, a moment later.
    const slack = request.since.startsWith("-") ? 10_000 : 0;
    if (hasOlder || !(Date.parse(time) < from - slack)) return;
    hasOlder = true;
    draw();
  }

  return { element, start, check };
}
