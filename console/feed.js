// Reads /v2 as Server-Sent Events, and resumes by cursor. `EventSource` could not send a key's header.

import { ApiError, isPassing, linesOf, send } from "./api.js";
import { parse, plain } from "./json.js";
import { sleep, whenVisible } from "./tasks.js";

const FIRST_REST = 500;
const LONGEST_REST = 8000;
/** Four of weir's default heartbeats. A connection that a sleep or a network broke says nothing. */
const LONGEST_SILENCE = 60_000;
const HIDDEN = "the page is hidden";
const WARNING = ": warning: ";
/** The first position says the same. */
const LOOKBACK_WARNING = `${WARNING}last looked back`;

/**
 * @typedef {object} Listener
 * @property {(text: string) => void} event If this aborts the reading, the event counts as unread.
 * @property {(position: Position) => void} position
 * @property {(gaps: Gap[]) => void} gaps
 * @property {(text: string) => void} warning
 * @property {() => void} released the page is hidden
 * @property {(cause: unknown) => void} dropped
 */

export class Feed {
  #rest = FIRST_REST;

  /**
   * @param {Stream} stream
   * @param {object} options
   * @param {string | undefined} cursor
   * @param {Listener} listener
   */
  constructor(stream, options, cursor, listener) {
    this.cursor = cursor;
    this.stream = stream;
    this.options = options;
    this.listener = listener;
  }

  /**
   * Reads on from the last event, until the end or the signal. Throws if weir refuses for good.
   * @param {AbortSignal} signal
   */
  async read(signal) {
    while (!signal.aborted) {
      await whenVisible(signal);
      if (signal.aborted) return;
      const connection = new AbortController();
      try {
        return await this.#connect(connection, signal);
      } catch (error) {
        if (signal.aborted) return;
        if (connection.signal.reason === HIDDEN) {
          this.listener.released();
          continue;
        }
        if (error instanceof ApiError && !isPassing(error) && error.status < 500) throw error;
        this.listener.dropped(error instanceof ApiError ? error : "the connection broke");
      }
      await sleep(this.#rest, signal);
      this.#rest = Math.min(this.#rest * 2, LONGEST_REST);
    }
  }

  /**
   * @param {AbortController} connection
   * @param {AbortSignal} signal
   */
  async #connect(connection, signal) {
    const hangUp = () => connection.abort();
    // Over HTTP/1.1, six tabs would take all of the browser's connections to weir.
    const release = () => document.hidden && connection.abort(HIDDEN);
    document.addEventListener("visibilitychange", release, { signal: connection.signal });
    let watchdog = setTimeout(hangUp, LONGEST_SILENCE);
    signal.addEventListener("abort", hangUp);
    try {
      const response = await send(`v2/${this.stream.name}`, {
        body: { ...this.options, cursor: this.cursor, control: true, strict: false },
        accept: "text/event-stream",
        signal: connection.signal,
      });
      /** @type {Map<string, string>} */
      const frame = new Map();
      for await (const lines of linesOf(response)) {
        clearTimeout(watchdog);
        watchdog = setTimeout(hangUp, LONGEST_SILENCE);
        for (const line of lines) {
          if (signal.aborted) return;
          if (line.startsWith(LOOKBACK_WARNING)) continue;
          const colon = line.indexOf(":");
          if (line.startsWith(WARNING)) this.listener.warning(line.slice(WARNING.length));
          else if (colon >= 0) frame.set(line.slice(0, colon), line.slice(colon + 2));
          else if (this.#deliver(frame, signal) === "end") return;
        }
      }
      // A comment, whose name is empty, says why weir closed the response.
      throw new ApiError(503, { message: frame.get("") || "weir closed the connection" });
    } finally {
      clearTimeout(watchdog);
      signal.removeEventListener("abort", hangUp);
      hangUp();
    }
  }

  /**
   * Hands a whole frame to the listener, and returns its kind.
   * @param {Map<string, string>} frame
   * @param {AbortSignal} signal
   */
  #deliver(frame, signal) {
    const [kind, data, id] = [frame.get("event"), frame.get("data"), frame.get("id")];
    if (data === undefined) return undefined;
    this.#rest = FIRST_REST;
    frame.clear();
    if (kind === "message") this.listener.event(data);
    if (signal.aborted) return kind;
    this.cursor = id ?? this.cursor;
    if (kind === "position") this.listener.position(JSON.parse(data));
    else if (kind === "gap") this.listener.gaps(plain(parse(data)));
    return kind;
  }
}
