// One run of a query: its rows, how complete they are, and their downloads.

import { ApiError, call, linesOf, send } from "./api.js";
import { button, div, fill, h, oncePerFrame } from "./dom.js";
import { downloadButton, save } from "./download.js";
import { counted, duration, utc } from "./format.js";
import { planCards, plannedBy } from "./sql-plan.js";
import { ResultTable } from "./sql-results.js";
import { omissionsOf, sourceOf } from "./sql-sets.js";
import { adviceOn, empty, failure, loading, messageOf, warning } from "./states.js";
import { serverNow } from "./time.js";
import { hasFewConnections } from "./waiting.js";

/** @typedef {import("./sql-plan.js").Query} Query */

const BROKEN = "The query failed part way, so rows are missing. weir's log has the cause.";
const CROWDED =
  "Stopped while this tab was hidden, to free its connection: another tab follows a query too." +
  " Rows since then are missing.";

/** Tells the other tabs that this one has begun to follow a query. */
const followers = new BroadcastChannel("weir.following");

/**
 * The line at fault, with a mark under the place.
 * @param {string} sql
 * @param {number} line
 * @param {number} column
 */
function excerpt(sql, line, column) {
  const characters = [...(sql.split("\n")[line - 1] ?? "")];
  const [before, rest] = [characters.slice(0, column - 1), characters.slice(column - 1).join("")];
  const word = /^(?:\w+|.)/u.exec(rest)?.[0] ?? " ";
  const marked = h("mark", {}, word);
  return h("pre", { class: "code" }, before.join(""), marked, rest.slice(word.length));
}

export class QueryRun {
  #table = new ResultTable();
  #reading = new AbortController();
  #isComplete = false;
  #took = "";
  #startedAt = serverNow();

  status = h("p", { class: "note", role: "status" });
  downloads = div("row");
  notices = div("notices");
  output = div("output", loading("Running the query…"));
  plan = div("plan");

  /**
   * @param {Query} query
   * @param {string} name for files
   * @param {AbortSignal} signal aborted when the results are replaced
   */
  constructor(query, name, signal) {
    this.query = query;
    this.name = name;
    this.signal = signal;
    signal.addEventListener("abort", () => this.#reading.abort());
  }

  stop(reason = "Stopped, so rows may be missing.") {
    if (this.#reading.signal.aborted) return;
    this.#reading.abort();
    this.notices.append(warning(reason));
  }

  /** Resolves when no more rows will come, with weir's refusal if there is one. */
  async start() {
    const began = performance.now();
    const { signal } = this.#reading;
    /** @type {Response | undefined} */
    let response;
    try {
      const accept = "application/x-ndjson";
      response = await send("api/query", { body: this.query, accept, signal });
      await this.#read(response);
    } catch (error) {
      if (!response && !signal.aborted) return this.#showRefusal(error);
      this.stop(BROKEN);
      if (this.#table.rows === 0) fill(this.output);
    }
    this.#reading.abort();
    this.#took = duration(performance.now() - began);
    this.#draw();
    return undefined;
  }

  /** @param {Response} response */
  async #read(response) {
    const follows = response.headers.has("Weir-Emit-Changes");
    if (follows) {
      fill(this.output, loading("Following the stream. Rows appear as events arrive."));
      if (hasFewConnections()) this.#yieldToOtherTabs();
    } else {
      fill(this.plan, ...planCards(this.query, plannedBy(response), this.signal));
      this.#noteOmissions();
    }
    const skipped = Number(response.headers.get("Weir-Records-Undecodable"));
    if (skipped > 0) {
      const amount = counted(skipped, "record");
      this.notices.append(warning(`At least ${amount} cannot be decoded, and gave no row.`));
    }

    const redraw = oncePerFrame(() => this.#draw());
    for await (const lines of linesOf(response)) {
      for (const line of lines.filter((each) => each.trim())) {
        if (this.#table.isFull) return this.#showCutOff(follows);
        this.#table.add(line);
        redraw();
      }
    }
    this.#isComplete = true;
    if (this.#table.rows === 0) {
      fill(this.output, empty("No rows", "Loosen the conditions, and run it again."));
    }
  }

  /** A continuous query cannot resume, so a hidden tab keeps it until another tab starts one. */
  #yieldToOtherTabs() {
    const { signal } = this.#reading;
    const stopIfHidden = () => document.hidden && this.stop(CROWDED);
    const onmessage = () => {
      document.addEventListener("visibilitychange", stopIfHidden, { signal });
      stopIfHidden();
    };
    followers.addEventListener("message", onmessage, { signal });
    followers.postMessage(null);
  }

  async #noteOmissions() {
    /** @type {Stream[]} */
    const streams = await call("api/streams", { signal: this.signal }).catch(() => []);
    for (const text of omissionsOf(this.query, streams)) this.notices.append(warning(text));
  }

  /** @param {boolean} follows */
  #showCutOff(follows) {
    const shown = `Only the first ${counted(this.#table.rows, "row")} are shown. `;
    this.notices.append(warning(shown, follows ? "The query is stopped." : this.#rerunButton()));
  }

  #rerunButton() {
    const caption = "Run it again into a CSV file of all rows";
    const trouble = h("p", {});
    const element = button({ class: "link", onclick: () => rerun() }, caption);
    const rerun = async () => {
      element.disabled = true;
      fill(element, "Downloading…");
      fill(trouble);
      try {
        const options = { body: this.query, accept: "text/csv", signal: this.signal };
        const response = await send("api/query", options);
        save(`${this.name}-all.csv`, await response.blob());
      } catch (error) {
        const isRefusal = error instanceof ApiError;
        const cause = isRefusal ? `${messageOf(error)} ${adviceOn(error)}` : BROKEN;
        fill(trouble, `Nothing was saved. ${cause}`);
      }
      element.disabled = false;
      fill(element, caption);
    };
    return h("span", {}, element, trouble);
  }

  /** @param {unknown} error */
  #showRefusal(error) {
    const state = failure("The query failed", error);
    fill(this.output, state);
    if (!(error instanceof ApiError)) return undefined;
    if (error.line && error.column) {
      state.querySelector(".cause")?.after(excerpt(this.query.sql, error.line, error.column));
    }
    return error;
  }

  /**
   * @param {string} extension
   * @param {Blob} content
   */
  #save(extension, content) {
    this.#draw();
    const part = this.#isComplete ? "" : `-first-${this.#table.rows}`;
    save(`${this.name}${part}.${extension}`, content);
  }

  #draw() {
    const table = this.#table;
    table.draw();
    if (table.rows > 0 && !table.element.parentNode) {
      fill(this.output, table.element);
      fill(
        this.downloads,
        downloadButton("CSV", () => this.#save("csv", table.csv())),
        downloadButton("NDJSON", () => this.#save("ndjson", table.ndjson())),
      );
    }
    let progress = " so far,";
    if (this.#took) progress = this.#isComplete ? ` in ${this.#took},` : ", incomplete,";
    const origin = ` ${sourceOf(this.query)}, at ${utc(this.#startedAt)}`;
    fill(this.status, counted(table.rows, "row"), progress, origin);
  }
}
