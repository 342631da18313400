// The panel that shows one event in full, and the events that are like it.

import { ApiError, call, send, streamPath } from "./api.js";
import { meter } from "./charts.js";
import { button, div, fill, h, iconButton, span } from "./dom.js";
import { StreamEvent } from "./event.js";
import { clip, counted, label, percent } from "./format.js";
import { parse, stringify } from "./json.js";
import { jsonTree } from "./json-tree.js";
import { empty, failure, loading, messageOf, warning } from "./states.js";
import { Latest } from "./tasks.js";
import { copyButton, segments } from "./widgets.js";

const MOST_SHARED = 3;
const LONGEST_SHARED = 60;

/**
 * @param {Context} context
 * @param {() => void} onClose
 */
export function inspector({ stream, access, signal }, onClose) {
  const element = h("aside", { class: "card inspector", "aria-label": "Event", hidden: true });
  const body = h("div", { class: "inspected", tabindex: 0 });
  const lookUp = new Latest(signal);

  /** @param {Place} place */
  const routeOf = ({ partition, offset }) => `events/${partition}/${offset}`;

  /**
   * Nothing, if the event has expired since it was found.
   * @param {Place} place
   * @param {AbortSignal} current
   */
  async function fetchEvent(place, current) {
    try {
      const response = await send(streamPath(stream, routeOf(place)), { signal: current });
      const answer = /** @type {Map<string, any>} */ (parse(await response.text()));
      return new StreamEvent(stringify(answer.get("event")));
    } catch (error) {
      if (error instanceof ApiError && error.status === 404) return undefined;
      throw error;
    }
  }

  /**
   * @param {Similar["similar"][number]} match
   * @param {StreamEvent} event
   */
  function matchOf({ score, shared }, event) {
    const values = shared
      .slice(0, MOST_SHARED)
      .map(({ field, value }) =>
        span("shared", span("name", field), " ", clip(label(value), LONGEST_SHARED)),
      );
    const onclick = () => {
      show(event);
      body.focus();
    };
    const title = h("bdi", { class: "title" }, event.digest.title);
    const heading = span("row", title, meter(score), span("note", percent(score)));
    return button({ class: "match", onclick }, heading, ...values);
  }

  /** @param {StreamEvent} event */
  async function showSimilar(event) {
    const current = lookUp.start();
    fill(body, loading("Looking for events that share its values…"));
    try {
      const path = streamPath(stream, `${routeOf(event.digest)}/similar`);
      /** @type {Similar} */
      const { similar, window } = await call(path, { signal: current });
      const events = await Promise.all(similar.map((place) => fetchEvent(place, current)));
      current.throwIfAborted();
      const matches = events.flatMap((found, at) => (found ? matchOf(similar[at], found) : []));
      const searched = `the latest ${counted(window.records, "record")}`;
      if (matches.length === 0) {
        fill(
          body,
          empty("Nothing is like it", `It shares no value with ${searched}. Try another.`),
        );
      } else {
        fill(body, h("p", { class: "note" }, `Among ${searched}, best first.`), ...matches);
      }
    } catch (error) {
      if (current.aborted) return;
      if (error instanceof ApiError && error.status === 422) {
        return fill(body, warning(messageOf(error)));
      }
      fill(
        body,
        failure("The search failed", error, () => showSimilar(event)),
      );
    }
  }

  /** @param {StreamEvent} event */
  function showMembers(event) {
    lookUp.stop();
    fill(body, jsonTree(event.members()));
  }

  /** @param {StreamEvent} event */
  function show(event) {
    const { title, partition, offset, time } = event.digest;

    const tabs = segments("Show", ["Event", "Similar"], "Event", (tab) =>
      tab === "Event" ? showMembers(event) : showSimilar(event),
    );
    showMembers(event);
    fill(
      element,
      h(
        "header",
        { class: "stack tight" },
        div("row", h("h2", { class: "title" }, title), iconButton("close", "Close", onClose)),
        h("p", { class: "note" }, `Partition ${partition} · offset ${offset} · ${time} `),
        div(
          "row spread",
          access.scopes.includes("query") && tabs,
          copyButton("Copy JSON", () => event.text),
        ),
      ),
      body,
    );
    element.hidden = false;
  }

  function hide() {
    lookUp.stop();
    element.hidden = true;
    fill(element);
  }

  return { element, show, hide };
}
