// The Stream view: a request, the events that it brings, and one of them in full.

import { ApiError } from "./api.js";
import { button, div, fill, h, icon, oncePerFrame, span } from "./dom.js";
import { StreamEvent } from "./event.js";
import { openDownload } from "./event-download.js";
import { EventList } from "./event-list.js";
import { extentOf } from "./extent.js";
import { Feed } from "./feed.js";
import { count, counted, rate, SECOND } from "./format.js";
import { gapNotice, takesBack } from "./gaps.js";
import { historyStrip } from "./history-strip.js";
import { inspector } from "./inspector.js";
import { outOfOrderNotice } from "./out-of-order.js";
import * as requests from "./request.js";
import { requestForm } from "./request-form.js";
import { searchFor } from "./search.js";
import { openSnippets, publishExample } from "./snippets.js";
import { empty, failure, loading, messageOf, warning } from "./states.js";
import { searchNotice, skippedNotice } from "./stream-notices.js";
import { keepTrying, Latest } from "./tasks.js";
import { serverNow } from "./time.js";

/** Nobody reads faster, and the frames between are left to scrolling and typing. */
const ARRIVALS_DRAWN_EVERY = SECOND / 8;
const RATE_SECONDS = 5;

/** @typedef {"Connecting" | "Catching up" | "Live" | "Reconnecting" | "Paused" | "Ended" | "Failed"} Phase */
/** @typedef {{cursor?: string, earlier: number}} Page where it starts, and after how many events */

class StreamView {
  /** @type {Phase} */
  #phase = "Connecting";
  /** @type {Feed | undefined} */
  #feed;
  /** @type {Record<string, unknown> | undefined} */
  #options;
  /** @type {Page[]} up to the one that is shown */
  #pages = [];
  /** @type {import("./extent.js").Progress} */
  #progress = { earlier: 0, isPageFull: false, hasDropped: false };
  #hidesTombstones = false;
  #isPausedToLook = false;
  /** @type {{at: number, received: number}[]} */
  #samples = [];
  #hasUndrawn = false;
  #redraw = oncePerFrame(() => this.#draw());

  #status = h("span", { class: "status", role: "status" });
  #tally = span("note tally");
  #back = button({ onclick: () => this.#openPage(this.#pages.slice(0, -1)) }, "Previous page");
  #toggle = button({ onclick: () => this.#onToggle() });
  #download = button({ onclick: () => this.#offerDownload() }, icon("download"), "Download");
  #code = button({ onclick: () => this.#offerCode() }, icon("code"), "Code");
  #notice = div("");
  #ignored = div("");
  #searched = div("");
  #warnings = div("");
  #extent = div("note extent");
  #placeholder = div("placeholder");
  #gaps = gapNotice();
  #list = new EventList({ change: this.#redraw, open: (event) => this.#inspect(event) });

  /** @param {Context} context */
  constructor(context) {
    const change = this.#change.bind(this);
    this.context = context;
    this.request = requests.requestIn(context.params);
    this.reading = new Latest(context.signal);
    this.checking = new Latest(context.signal);
    this.form = requestForm(context, change);
    this.inspector = inspector(context, () => this.#closeInspector());
    this.skipped = skippedNotice(context);
    this.outOfOrder = outOfOrderNotice(context, change);

    fill(
      this.#warnings,
      this.#gaps.element,
      this.skipped.element,
      this.outOfOrder.element,
      this.#searched,
    );
    new MutationObserver(() => this.#drawExtent()).observe(this.#warnings, {
      childList: true,
      subtree: true,
    });

    const buttons = div("row wrap", this.#back, this.#toggle, this.#download, this.#code);
    const feed = h(
      "section",
      { class: "card feed", "aria-label": "Stream" },
      div("row wrap toolbar", this.#status, this.#tally, buttons),
      context.access.scopes.includes("query") && historyStrip(context, change),
      div("notices", this.#notice, this.#ignored, this.#warnings),
      this.#extent,
      div("events-frame", this.#list.element, this.#placeholder),
    );
    this.element = div("stream-view", this.form.element, feed, this.inspector.element);
    for (const part of [feed, this.inspector.element]) {
      part.addEventListener("keydown", ({ key }) => key === "Escape" && this.#closeInspector());
    }

    const unknown = requests.unknownNamesIn(context.params).join(", ");
    fill(this.#ignored, unknown && warning(`The console ignores this in the address: ${unknown}.`));
    const sampler = setInterval(() => this.#sample(), SECOND);
    context.signal.addEventListener("abort", () => clearInterval(sampler));
    this.#start();
  }

  get #received() {
    return this.#list.events.length + this.#list.events.dropped;
  }

  /** @param {Partial<StreamRequest>} change */
  #change(change) {
    this.request = { ...this.request, ...change };
    this.context.remember(requests.paramsOf(this.request), true);
    fill(this.#ignored);
    this.#start();
  }

  #start() {
    this.#options = undefined;
    this.form.show(this.#effectiveRequest());
    this.outOfOrder.start(this.request, this.checking.start());
    this.skipped.clear();
    fill(this.#searched);
    this.#openPage([{ earlier: 0 }]);
  }

  #effectiveRequest() {
    const { request } = this;
    if (!this.#hidesTombstones) return request;
    return { ...request, tombstones: request.tombstones ?? false };
  }

  /** @param {Page[]} pages */
  #openPage(pages) {
    this.#pages = pages;
    const { earlier } = pages[pages.length - 1];
    this.#progress = { earlier, isPageFull: false, hasDropped: false };
    this.#feed = undefined;
    this.inspector.hide();
    this.#list.clear();
    this.#gaps.clear();
    this.#read();
  }

  async #read() {
    const signal = this.reading.start();
    this.#isPausedToLook = false;
    this.#enter("Connecting");
    try {
      await keepTrying(
        signal,
        () => this.#prepare(signal),
        (cause) => this.#enter("Reconnecting", cause),
      );
      await this.#feed?.read(signal);
      if (!signal.aborted) this.#enter("Ended");
    } catch (error) {
      if (!signal.aborted) this.#onRefusal(error);
    }
  }

  /** @param {AbortSignal} signal */
  async #prepare(signal) {
    const { request, context } = this;
    if (!this.#options) {
      const search = request.search ? await searchFor(context, request.search, signal) : undefined;
      signal.throwIfAborted();
      this.#options = requests.optionsOf(this.#effectiveRequest(), context.stream, search?.filter);
      fill(this.#searched, search && searchNotice(search));
    }
    this.#feed ??= new Feed(context.stream, this.#options, this.#pages.at(-1)?.cursor, {
      event: (text) => this.#onEvent(text),
      position: (position) => this.#onPosition(position),
      gaps: (gaps) => this.#onGaps(gaps),
      warning: this.skipped.add,
      released: () => this.#enter("Connecting"),
      dropped: (cause) => this.#enter("Reconnecting", cause),
    });
  }

  /** @param {unknown} error */
  #onRefusal(error) {
    const request = this.#effectiveRequest();
    const isByDefault = request.tombstones === null && requests.wantsTombstones(request);
    // weir refuses to include tombstones where a standing filter hides them all.
    if (isByDefault && error instanceof ApiError && /tombstones/.test(error.message)) {
      this.#hidesTombstones = true;
      this.#start();
    } else {
      this.#enter("Failed", error);
    }
  }

  /** @param {Position} position */
  #onPosition({ behind, looked_back_to: lookedBackTo }) {
    this.#progress.lookedBackTo ??= lookedBackTo;
    this.#progress.openedAt ??= serverNow();
    if (this.#phase === "Live") return;
    this.#enter(behind > 0 || this.#options?.until ? "Catching up" : "Live");
  }

  /** @param {Gap[]} gaps */
  #onGaps(gaps) {
    const { events, selected } = this.#list;
    this.#gaps.add(gaps);
    events.remove((event) => gaps.some((gap) => takesBack(gap, event.tags)));
    if (selected && events.placeOf(selected) < 0) this.#closeInspector();
    this.#samples = [];
    this.#redraw();
  }

  /** @param {string} text */
  #onEvent(text) {
    const { events } = this.#list;
    // Reading on would drop the very events that were jumped to. The next page starts with this one.
    if (this.request.since && this.#progress.backlog === undefined && events.isFull) {
      this.#progress.isPageFull = true;
      return this.#pause();
    }
    const event = new StreamEvent(text, this.request.fields);
    events.add(event);
    this.outOfOrder.check(event.tags.time);
    if (events.dropped > 0 && !this.#progress.hasDropped) {
      this.#progress.hasDropped = true;
      this.#drawExtent();
    }
    if (!this.#hasUndrawn) setTimeout(this.#redraw, ARRIVALS_DRAWN_EVERY);
    this.#hasUndrawn = true;
  }

  /**
   * @param {Phase} phase
   * @param {unknown} [cause]
   */
  #enter(phase, cause) {
    if (phase === "Live" || phase === "Ended") this.#progress.backlog ??= this.#received;
    if (phase !== this.#phase) this.#samples = [];
    this.#phase = phase;
    this.#status.dataset.phase = phase;
    fill(this.#status, phase);
    if (this.#progress.isPageFull) fill(this.#toggle, "Next page");
    else if (phase === "Paused") fill(this.#toggle, icon("play"), "Resume");
    else fill(this.#toggle, icon("pause"), "Pause");
    this.#toggle.disabled = phase === "Ended" || phase === "Failed";
    this.#back.hidden = this.#pages.length < 2;
    const promise = "The console keeps trying, and goes on where it stopped.";
    fill(this.#notice, phase === "Reconnecting" && warning(`${messageOf(cause)} ${promise}`));
    fill(this.#placeholder, this.#standIn(cause));
    this.#drawExtent();
    // The status must not run ahead of the rows.
    this.#draw();
  }

  /**
   * What to show in place of events.
   * @param {unknown} cause
   */
  #standIn(cause) {
    const { lookedBackTo } = this.#progress;
    if (this.#phase === "Failed") {
      return failure("The stream cannot be read", cause, () => this.#read());
    }
    if (this.#phase === "Paused") return empty("Paused", "Resume to see events.");
    if (this.#phase !== "Live" && this.#phase !== "Ended") return loading("Reading the stream…");
    if (lookedBackTo) {
      return empty("None among the newest records", "Read from the beginning to search them all.");
    }
    if (this.#phase === "Ended") {
      return empty("No events in this time", "Widen the time, or remove a filter.");
    }
    if (requests.isFiltered(this.request)) {
      return empty("No match yet", "Wait for one, remove a filter, or change the time.");
    }
    return empty(
      "Waiting for events",
      "They appear as they are written. If weir may publish to this stream, try:",
      h("pre", { class: "code" }, publishExample(this.context.stream.name)),
    );
  }

  #pause() {
    this.reading.stop();
    this.#enter("Paused");
  }

  #onToggle() {
    const { isPageFull, earlier } = this.#progress;
    if (isPageFull) {
      const next = { cursor: this.#feed?.cursor, earlier: earlier + this.#received };
      this.#openPage([...this.#pages, next]);
    } else if (this.#phase === "Paused") {
      this.#read();
    } else {
      this.#pause();
    }
  }

  /** Holds the list still while an event or a dialog is open. Returns whether it was moving. */
  #pauseToLook() {
    if (["Paused", "Ended", "Failed"].includes(this.#phase)) return false;
    this.#pause();
    return (this.#isPausedToLook = true);
  }

  /** @param {StreamEvent} event */
  #inspect(event) {
    this.#pauseToLook();
    this.inspector.show(event);
  }

  #closeInspector() {
    if (this.inspector.element.hidden) return;
    this.inspector.hide();
    this.#list.deselect();
    this.#list.element.focus();
    if (this.#isPausedToLook) this.#read();
  }

  #offerDownload() {
    const { stream, signal } = this.context;
    const wasMoving = this.#pauseToLook();
    const extent = this.#extent.firstChild?.textContent ?? "";
    const dialog = openDownload(stream, this.#list.events.newestFirst(), extent);
    if (wasMoving) dialog.addEventListener("close", () => this.#read(), { signal });
  }

  #offerCode() {
    const options = { ...this.#options };
    // The list has grown by the events that came since it was opened.
    const last = requests.lastOf(this.request);
    if (last !== null) options.last = Math.max(last, this.#list.events.length);
    openSnippets(this.context.stream, options);
  }

  #sample() {
    const sample = { at: performance.now(), received: this.#received };
    this.#samples = [...this.#samples.slice(-RATE_SECONDS), sample];
    this.#redraw();
  }

  #drawExtent() {
    const change = this.#change.bind(this);
    const isCurrent = this.#phase === "Live" || this.#phase === "Ended";
    const hasWarnings = this.#warnings.querySelector(".warning") !== null;
    const isRetrying = this.#phase === "Reconnecting";
    const progress = { ...this.#progress, isCurrent, hasWarnings, isRetrying };
    const next = div("", ...extentOf(this.request, this.context.stream, progress, change));
    // Replacing a button would cancel a press on it.
    if (next.textContent !== this.#extent.textContent) fill(this.#extent, ...next.childNodes);
    this.#extent.hidden = this.#phase === "Failed";
  }

  #draw() {
    const { length, dropped } = this.#list.events;
    const { earlier } = this.#progress;
    const parts = [counted(this.#received, "event")];
    if (earlier > 0) parts.push(`after ${count(earlier)} earlier`);
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    if (last && last.received > first.received && this.#phase === "Live") {
      parts.push(rate(last.received - first.received, last.at - first.at));
    }
    if (dropped > 0) parts.push(`newest ${count(length)} listed`);
    this.#hasUndrawn = false;
    this.#list.draw();
    fill(this.#tally, parts.join(" · "));
    this.#download.disabled = length === 0;
    this.#code.disabled = !this.#options;
    this.#placeholder.hidden = length > 0 && this.#phase !== "Failed";
  }
}

/** @param {Context} context */
export const streamView = (context) => new StreamView(context).element;
