// The Stream view: a request, the events that it brings, and one of them in full.

import { refreshed } from "./api.js";
import { columnChart } from "./charts.js";
import { button, div, fill, h, icon, oncePerFrame, span } from "./dom.js";
import { StreamEvent } from "./event.js";
import { EventList } from "./event-list.js";
import { Feed } from "./feed.js";
import { count, counted, dateTime, SECOND } from "./format.js";
import { gapNotice, takesBack } from "./gaps.js";
import { inspector } from "./inspector.js";
import { optionsOf, paramsOf, recentOffsets, requestIn } from "./request.js";
import { requestForm } from "./request-form.js";
import { openSnippets, publishExample } from "./snippets.js";
import { empty, failure, loading, messageOf, warning } from "./states.js";
import { Latest, poll } from "./tasks.js";
import { loadTimeline } from "./timeline.js";

/** Nobody reads faster, and the frames between are left to scrolling and typing. */
const ARRIVALS_DRAWN_EVERY = SECOND / 8;
const RATE_SECONDS = 5;
const TIMELINE_REST = 10 * SECOND;

/** @typedef {"Connecting" | "Catching up" | "Live" | "Reconnecting" | "Paused" | "Ended" | "Failed"} Phase */

/**
 * The stream's history, where a column leads to its events.
 * @param {Context} context
 * @param {(change: Partial<StreamRequest>) => void} onPick
 */
function historyStrip({ stream, signal }, onPick) {
  let interval = 0;
  const chart = columnChart({
    title: "History of the stream",
    hint: "Pick a column to jump to its time",
    describe: (records) => counted(records, "record"),
    onPick: ({ at }) => {
      const until = at + interval < Date.now() ? dateTime(at + interval) : "now";
      onPick({ since: dateTime(at), until });
    },
  });
  const element = h("div", { class: "history" }, chart.element);
  async function load() {
    const timeline = await loadTimeline(stream, null, signal);
    interval = timeline.interval;
    element.hidden = timeline.stats.records === 0;
    chart.show(timeline.points("records"));
  }
  // The list has its own way of saying that weir is away.
  poll(TIMELINE_REST, signal, load, () => (element.hidden = true));
  return element;
}

class StreamView {
  /** @type {Phase} */
  #phase = "Connecting";
  /** @type {Feed | undefined} */
  #feed;
  #received = 0;
  #isPausedToInspect = false;
  /** @type {{at: number, received: number}[]} */
  #samples = [];
  #hasUndrawn = false;
  #redraw = oncePerFrame(() => this.#draw());

  #status = h("span", { class: "status", role: "status" });
  #tally = span("note tally");
  #toggle = button({ onclick: () => this.#onToggle() });
  #notice = div("");
  #placeholder = div("placeholder");
  #gaps = gapNotice();
  #skipped = div("gaps");
  #list = new EventList({ change: this.#redraw, open: (event) => this.#inspect(event) });

  /** @param {Context} context */
  constructor(context) {
    const change = this.#change.bind(this);
    this.context = context;
    this.request = requestIn(context.params);
    this.reading = new Latest(context.signal);
    this.form = requestForm(context, change);
    this.inspector = inspector(context, () => this.#closeInspector());

    const onclick = () => openSnippets(context.stream, optionsOf(this.request));
    const toolbar = div(
      "row toolbar",
      this.#status,
      this.#tally,
      this.#toggle,
      button({ onclick }, icon("code"), "Code"),
    );
    const feed = h(
      "section",
      { class: "card feed", "aria-label": "Stream" },
      toolbar,
      context.access.scopes.includes("query") && historyStrip(context, change),
      this.#notice,
      this.#gaps.element,
      this.#skipped,
      div("events-frame", this.#list.element, this.#placeholder),
    );
    this.element = div("stream-view", this.form.element, feed, this.inspector.element);
    for (const part of [feed, this.inspector.element]) {
      part.addEventListener("keydown", ({ key }) => key === "Escape" && this.#closeInspector());
    }

    const sampler = setInterval(() => this.#sample(), SECOND);
    context.signal.addEventListener("abort", () => clearInterval(sampler));
    this.#change({});
  }

  /** @param {Partial<StreamRequest>} change */
  #change(change) {
    this.request = { ...this.request, ...change };
    this.context.remember(paramsOf(this.request));
    this.form.show(this.request);
    this.inspector.hide();
    this.#list.clear();
    this.#gaps.clear();
    fill(this.#skipped);
    this.#feed = undefined;
    this.#received = 0;
    this.#read();
  }

  async #read() {
    const signal = this.reading.start();
    this.#isPausedToInspect = false;
    this.#enter("Connecting");
    try {
      this.#feed ??= await this.#newFeed(signal);
      await this.#feed.read(signal);
      if (!signal.aborted) this.#enter("Ended");
    } catch (error) {
      if (!signal.aborted) this.#enter("Failed", error);
    }
  }

  /** @param {AbortSignal} signal */
  async #newFeed(signal) {
    const { request, context } = this;
    const options = optionsOf(request);
    if (!request.since) {
      options.offsets = recentOffsets(await refreshed(context.stream, signal), request);
    }
    signal.throwIfAborted();
    return new Feed(context.stream, options, {
      event: (text) => this.#onEvent(text),
      position: (behind) => {
        if (this.#phase !== "Live") this.#enter(behind > 0 ? "Catching up" : "Live");
      },
      gaps: (gaps) => this.#onGaps(gaps),
      warning: (text) =>
        fill(this.#skipped, warning(`Not every record is shown: ${messageOf(text)}`)),
      dropped: (cause) => this.#enter("Reconnecting", cause),
    });
  }

  /** @param {Gap[]} gaps */
  #onGaps(gaps) {
    this.#gaps.add(gaps);
    const removed = this.#list.remove((event) => gaps.some((gap) => takesBack(gap, event.digest)));
    if (removed.length === 0) return;
    if (removed.some((event) => event === this.#list.selected)) this.#closeInspector();
    this.#received -= removed.length;
    this.#samples = [];
    this.#redraw();
  }

  /** @param {string} text */
  #onEvent(text) {
    this.#list.add(new StreamEvent(text));
    this.#received++;
    if (!this.#hasUndrawn) setTimeout(this.#redraw, ARRIVALS_DRAWN_EVERY);
    this.#hasUndrawn = true;
    // Reading on would push out the very events that were jumped to.
    const hasJustFilled = this.#list.isFull && this.#received === this.#list.length;
    if (hasJustFilled && this.#phase !== "Live" && this.request.since) {
      this.#pause();
      this.#list.sortByTime();
      const advice = "Resume to read on, or narrow the time or the filters.";
      fill(this.#notice, warning(`Paused at ${counted(this.#received, "event")}. ${advice}`));
    }
  }

  /**
   * @param {Phase} phase
   * @param {unknown} [cause]
   */
  #enter(phase, cause) {
    const hasCaughtUp = phase === "Live" || phase === "Ended";
    if (hasCaughtUp && this.#phase !== "Live") this.#list.sortByTime();
    if (phase !== this.#phase) this.#samples = [];
    this.#phase = phase;
    this.#status.dataset.phase = phase;
    fill(this.#status, phase);
    const isPaused = phase === "Paused";
    fill(this.#toggle, icon(isPaused ? "play" : "pause"), isPaused ? "Resume" : "Pause");
    this.#toggle.disabled = phase === "Ended" || phase === "Failed";
    const promise = "The console keeps trying, and goes on where it stopped.";
    fill(this.#notice, phase === "Reconnecting" && warning(`${messageOf(cause)} ${promise}`));
    fill(this.#placeholder, this.#standIn(cause));
    this.#redraw();
  }

  /**
   * What to show in place of events.
   * @param {unknown} cause
   */
  #standIn(cause) {
    const isFiltered = this.request.filters.length > 0;
    switch (this.#phase) {
      case "Failed":
        return failure("The stream cannot be read", cause, () => this.#read());
      case "Paused":
        return empty("Paused", "Resume to see events.");
      case "Ended":
        return empty("No events in this time", "Widen the time, or remove a filter.");
      case "Live":
        return isFiltered
          ? empty("No match yet", "Wait for one, remove a filter, or jump to an earlier time.")
          : empty(
              "Waiting for events",
              "They appear as they are written. If weir may publish to this stream, try:",
              h("pre", { class: "code" }, publishExample(this.context.stream.name)),
            );
      default:
        return loading("Reading the stream…");
    }
  }

  #pause() {
    this.reading.stop();
    this.#enter("Paused");
  }

  #onToggle() {
    if (this.#phase === "Paused") this.#read();
    else this.#pause();
  }

  /** @param {StreamEvent} event */
  #inspect(event) {
    if (!["Paused", "Ended", "Failed"].includes(this.#phase)) {
      this.#pause();
      this.#isPausedToInspect = true;
    }
    this.inspector.show(event);
  }

  #closeInspector() {
    if (this.inspector.element.hidden) return;
    this.inspector.hide();
    this.#list.deselect();
    this.#list.element.focus();
    if (this.#isPausedToInspect) this.#read();
  }

  #sample() {
    const sample = { at: performance.now(), received: this.#received };
    this.#samples = [...this.#samples.slice(-RATE_SECONDS), sample];
    this.#redraw();
  }

  #draw() {
    const parts = [counted(this.#received, "event")];
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    if (last && last !== first && ["Live", "Catching up"].includes(this.#phase)) {
      parts.push(`${count(((last.received - first.received) * SECOND) / (last.at - first.at))}/s`);
    }
    if (this.#received > this.#list.length) parts.push(`latest ${count(this.#list.length)} kept`);
    this.#hasUndrawn = false;
    this.#list.draw();
    fill(this.#tally, parts.join(" · "));
    this.#placeholder.hidden = this.#list.length > 0 && this.#phase !== "Failed";
  }
}

/** @param {Context} context */
export const streamView = (context) => new StreamView(context).element;
