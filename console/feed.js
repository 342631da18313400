// Reads /v2 as Server-Sent Events, and resumes by cursor. `EventSource` could not send a key's header.

import { ApiError, linesOf, send } from "./api.js";
import { parse, plain } from "./json.js";
import { sleep } from "./tasks.js";

const FIRST_REST = 500;
const LONGEST_REST = 8000;
/** Four of weir's default heartbeats. A connection that a sleep or a network broke says nothing. */
const LONGEST_SILENCE = 60_000;
const WARNING = ": warning: ";

/**
 * @typedef {object} Listener
 * @property {(text: string) => void} event
 * @property {(behind: number) => void} position
 * @property {(gaps: Gap[]) => void} gaps
 * @property {(text: string) => void} warning
 * @property {(cause: unknown) => void} dropped
 */

/** @param {unknown} error */
function isPassing(error) {
  return (
    !(error instanceof ApiError) || [0, 408, 429].includes(error.status) || error.status >= 500
  );
}

export class Feed {
  /** @type {string | undefined} */
  #cursor;
  #rest = FIRST_REST;

  /**
   * @param {Stream} stream
   * @param {object} options
   * @param {Listener} listener
   */
  constructor(stream, options, listener) {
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
      try {
        return await this.#connect(signal);
      } catch (error) {
        if (signal.aborted) return;
        if (!isPassing(error)) throw error;
        this.listener.dropped(error instanceof ApiError ? error : "the connection broke");
      }
      await sleep(this.#rest, signal);
      this.#rest = Math.min(this.#rest * 2, LONGEST_REST);
    }
  }

  /** @param {AbortSignal} signal */
  async #connect(signal) {
    const connection = new AbortController();
    const hangUp = () => connection.abort();
    let watchdog = setTimeout(hangUp, LONGEST_SILENCE);
    signal.addEventListener("abort", hangUp);
    try {
      const response = await send(`v2/${this.stream.name}`, {
        body: { ...this.options, cursor: this.#cursor, control: true, strict: false },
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
          const colon = line.indexOf(":");
          if (line.startsWith(WARNING)) this.listener.warning(line.slice(WARNING.length));
          else if (colon >= 0) frame.set(line.slice(0, colon), line.slice(colon + 2));
          else if (this.#deliver(frame) === "end") return;
        }
      }
      // A comment, whose name is empty, says why weir closed the response.
      throw new ApiError(503, { message: frame.get("") || "weir closed the connection" });
    } finally {
      clearTimeout(watchdog);
      signal.removeEventListener("abort", hangUp);
    }
  }

  /**
   * Hands a whole frame to the listener, and returns its kind.
   * @param {Map<string, string>} frame
   */
  #deliver(frame) {
    const [kind, data] = [frame.get("event"), frame.get("data")];
    if (data === undefined) return undefined;
    this.#cursor = frame.get("id") ?? this.#cursor;
    this.#rest = FIRST_REST;
    frame.clear();
    if (kind === "message") this.listener.event(data);
    else if (kind === "position") this.listener.position(JSON.parse(data).behind);
    else if (kind === "gap") this.listener.gaps(plain(parse(data)));
    return kind;
  }
}
