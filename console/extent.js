// Says which of the matching events the list has, and offers the rest.

import { stateFilters } from "./current-state.js";
import { button, span } from "./dom.js";
import { count, utc } from "./format.js";
import { MOST_EVENTS } from "./newest-events.js";
import { BEGINNING, isFiltered, lastOf } from "./request.js";

/**
 * @typedef {object} Progress
 * @property {number} earlier the events on earlier pages
 * @property {boolean} isPageFull
 * @property {boolean} hasDropped whether older events have made room for newer ones
 * @property {number} [backlog] how many events had come when the list caught up
 * @property {number} [openedAt]
 * @property {string} [lookedBackTo]
 * @property {boolean} [isCurrent] whether the list is live, or has reached its end
 * @property {boolean} [isRetrying]
 * @property {boolean} [hasWarnings] whether notices above it tell of what it lacks
 */

/**
 * @param {StreamRequest} request
 * @param {Progress} progress
 */
function coverage(request, { earlier, isPageFull, hasDropped, backlog, lookedBackTo }) {
  const noun = isFiltered(request) ? "matches" : "events";
  const last = lastOf(request);
  if (hasDropped) return { text: `Older ${noun} have left the list.`, hasOlder: last !== null };
  if (isPageFull) return { text: `Later ${noun} are on the next page.` };
  if (lookedBackTo) {
    const text = `Searched back to ${utc(lookedBackTo)} only. Older ${noun} are not listed.`;
    return { text, hasOlder: true };
  }
  if (last === 0) return { text: `Only new ${noun} are listed.`, hasOlder: true, canGrow: true };
  if (backlog === undefined) return { text: "The list is not complete yet." };
  if (earlier > 0) return { text: `This is the last page of ${noun}.` };
  if (last === null) return { text: `All ${noun} in this time are listed.`, isWhole: true };
  const end = request.until && " up to that time";
  if (backlog < last)
    return { text: `All ${noun} that weir keeps${end} are listed.`, isWhole: true };
  const text = `Starts with the newest ${count(last)} ${noun}. Any older ones are not listed.`;
  return { text, hasOlder: true, canGrow: last < MOST_EVENTS };
}

/**
 * @param {StreamRequest} request
 * @param {Stream} stream
 * @param {Progress} progress
 */
function stateNote({ latest, until }, stream, { openedAt }) {
  if (!latest || !openedAt) return "";
  const time = until && until !== "now" ? until : utc(openedAt);
  const deletes = stateFilters(stream).listsDeletes ? ", and deletes" : "";
  return `Each key's current event as of ${time}${deletes}. `;
}

/**
 * @param {StreamRequest} request
 * @param {Stream} stream
 * @param {Progress} progress
 * @param {(change: Partial<StreamRequest>) => void} change
 */
export function extentOf(request, stream, progress, change) {
  const { text, hasOlder, canGrow, isWhole } = coverage(request, progress);
  const { isCurrent, hasWarnings } = progress;
  const isLiveList = Boolean(lastOf(request)) && !request.until && !request.latest;
  const isStuck = isLiveList && progress.isRetrying && progress.backlog === undefined;
  const exception = isWhole && hasWarnings && " But see the warning above.";
  const behind = isWhole && !isCurrent && " Newer ones may be missing for now.";
  /**
   * @param {string} caption
   * @param {Partial<StreamRequest>} to
   */
  const offer = (caption, to) => button({ class: "link", onclick: () => change(to) }, caption);
  return [
    span("", stateNote(request, stream, progress), text, exception, behind),
    canGrow && offer(`Show ${count(MOST_EVENTS)}`, { last: String(MOST_EVENTS) }),
    hasOlder && offer("Read from the beginning", { since: BEGINNING }),
    progress.isPageFull && request.since && offer("Skip to the newest", { since: "" }),
    isStuck && offer("Follow new events only", { last: "0" }),
    request.latest && offer("Refresh", {}),
  ];
}
