// The panel that shows one event in full, and the events that are like it.

import { addressOf } from "./address.js";
import { ApiError, call, send, streamPath } from "./api.js";
import { meter } from "./charts.js";
import { button, div, fill, h, iconButton, span } from "./dom.js";
import { StreamEvent, TOMBSTONE } from "./event.js";
import { clip, counted, label, percent } from "./format.js";
import { parse, stringify } from "./json.js";
import { jsonTree } from "./json-tree.js";
import { recordParts, remark } from "./record.js";
import { empty, failure, loading, messageOf, warning } from "./states.js";
import { Latest } from "./tasks.js";
import { copyButton, segments } from "./widgets.js";

const MOST_SHARED = 3;
const LONGEST_SHARED = 60;
const WHOLE_RECORD = { fields: "*,event.kafka_key,event.kafka_headers" };

/**
 * @param {Context} context
 * @param {() => void} onClose
 */
export function inspector({ stream, access, signal }, onClose) {
  const element = h("aside", { class: "card inspector", "aria-label": "Event", hidden: true });
  const body = h("div", { class: "inspected", tabindex: 0 });
  const lookUp = new Latest(signal);
  const mayQuery = access.scopes.includes("query");
  /** @type {StreamEvent[]} from the list's event to the one that is shown, by way of similar ones */
  let trail = [];

  /** @param {Place} place */
  const routeOf = ({ partition, offset }) => `events/${partition}/${offset}`;

  /**
   * Nothing, if the event has expired since it was found.
   * @param {Place} place
   * @param {AbortSignal} current
   */
  async function fetchEvent(place, current) {
    try {
      const path = streamPath(stream, routeOf(place), WHOLE_RECORD);
      const response = await send(path, { signal: current });
      const answer = /** @type {Map<string, any>} */ (parse(await response.text()));
      return new StreamEvent(stringify(answer.get("event")), []);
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
      open([...trail, event], "Event");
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
      const path = streamPath(stream, `${routeOf(event.tags)}/similar`);
      /** @type {Similar} */
      const { similar, window, record_lag: lag } = await call(path, { signal: current });
      const events = await Promise.all(similar.map((place) => fetchEvent(place, current)));
      current.throwIfAborted();
      const matches = events.flatMap((found, at) => (found ? matchOf(similar[at], found) : []));
      const unread = lag > 0 ? `, without ${counted(lag, "newer one")}` : "";
      const searched = `the latest ${counted(window.records, "record")}${unread}`;
      if (matches.length === 0) {
        fill(
          body,
          empty("Nothing is like it", `It shares no value with ${searched}. Try another.`),
        );
      } else {
        fill(body, remark(`The best ${matches.length} among ${searched}.`), ...matches);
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
    const { key, headers, value } = event.parts();
    if (event.digest.isBare && event.digest.title === TOMBSTONE) {
      return fill(body, ...recordParts(key, headers, remark("None: it is a tombstone.")));
    }
    const caveat = event.fields.length > 0 && remark("Only the request's fields.");
    fill(body, ...recordParts(key, headers, caveat, jsonTree(value)));
  }

  function goBack() {
    open(trail.slice(0, -1), "Similar");
    body.focus();
  }

  /**
   * @param {StreamEvent[]} events
   * @param {"Event" | "Similar"} tab
   */
  function open(events, tab) {
    trail = events;
    const event = trail[trail.length - 1];
    const { partition, offset, time } = event.tags;
    const { title, isBare } = event.digest;
    /** @param {typeof tab} chosen */
    const showTab = (chosen) => (chosen === "Event" ? showMembers(event) : showSimilar(event));
    const href = addressOf(stream.name, "records", `partition=${partition}&offset=${offset}`);
    const place = h(mayQuery ? "a" : "span", { href }, `Partition ${partition} · offset ${offset}`);
    showTab(tab);
    fill(
      element,
      h(
        "header",
        { class: "stack tight" },
        div(
          "row",
          trail.length > 1 && iconButton("back", "Back to the similar events", goBack),
          h("h2", { class: "title" }, title),
          iconButton("close", "Close", onClose),
        ),
        h("p", { class: "note" }, place, " · ", `${time.slice(0, -1).replace("T", " ")} UTC`),
        div(
          "row spread",
          mayQuery && !isBare && segments("Show", ["Event", "Similar"], tab, showTab),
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

  /** @param {StreamEvent} event */
  const show = (event) => open([event], "Event");
  return { element, show, hide };
}
