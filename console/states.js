// What stands in for content that is loading, empty or failed.

import { ApiError } from "./api.js";
import { button, div, fill, h, icon, span } from "./dom.js";
import { keepTrying, Latest } from "./tasks.js";

const ADVICE = new Map([
  [0, "Check that weir is running, and your connection to it."],
  [401, "Enter a key with the button at the top."],
  [403, "Use a key that may do this, or ask whoever runs weir for one."],
  [404, "Reload the page to see what there is now."],
  [413, "Make the request smaller."],
  [422, "Change the request and try again."],
  [429, "Wait a moment, or close some other clients, and try again."],
  [501, "Run a build of weir that has SQL."],
  [503, "This usually passes. Try again in a moment."],
  [504, "Narrow the query, or index the fields that it filters on."],
]);

/** @param {unknown} error */
export function messageOf(error) {
  const message = error instanceof Error ? error.message : String(error);
  return /[.?!]$/.test(message) ? message : `${message}.`;
}

/** @param {unknown} error */
export function adviceOn(error) {
  const advice = error instanceof ApiError && ADVICE.get(error.status);
  return advice || "Try again. If it keeps failing, weir's log has the cause.";
}

/** @param {string} text */
export function loading(text) {
  return h("div", { class: "state", role: "status" }, span("spinner"), h("p", {}, text));
}

/**
 * @param {string} title
 * @param {string} nextStep
 * @param {Child[]} extras
 */
export function empty(title, nextStep, ...extras) {
  return div("state", icon("waves"), h("h3", {}, title), h("p", {}, nextStep), ...extras);
}

/**
 * @param {string} title
 * @param {unknown} error
 * @param {() => unknown} [retry]
 */
export function failure(title, error, retry) {
  return h(
    "div",
    { class: "state failed", role: "alert" },
    icon("alert"),
    h("h3", {}, title),
    h("p", { class: "cause" }, messageOf(error)),
    h("p", {}, adviceOn(error)),
    retry && button({ onclick: () => retry() }, "Try again"),
  );
}

/**
 * Fills an element with what a task builds, and tries again by itself while weir is away. Returns
 * a function that loads it anew.
 * @param {Element} element
 * @param {AbortSignal | undefined} parent
 * @param {{waiting: string, failed: string}} texts
 * @param {(signal: AbortSignal) => Promise<Child[]>} build
 */
export function loadInto(element, parent, { waiting, failed }, build) {
  const runs = new Latest(parent);
  async function load() {
    const signal = runs.start();
    let shownCause = "";
    /** @param {unknown} error */
    function showFailure(error) {
      if (signal.aborted || messageOf(error) === shownCause) return;
      shownCause = messageOf(error);
      fill(element, failure(failed, error, load));
    }
    fill(element, loading(waiting));
    try {
      const content = await keepTrying(signal, () => build(signal), showFailure);
      if (!signal.aborted) fill(element, ...content);
    } catch (error) {
      showFailure(error);
    }
  }
  load();
  return load;
}

/**
 * A warning beside content that still stands.
 * @param {Child[]} children
 */
export function warning(...children) {
  return h("div", { class: "warning", role: "alert" }, icon("alert"), div("", ...children));
}
