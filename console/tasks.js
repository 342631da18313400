// Work that ends with an abort signal.

/**
 * Resolves early if aborted.
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const timer = setTimeout(wake, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", wake);
    function wake() {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    }
  });
}

/**
 * Runs a task now, and again after each rest while the page can be seen.
 * @param {number} rest
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} task
 * @param {(error: unknown) => void} onError
 */
export async function poll(rest, signal, task, onError) {
  while (!signal.aborted) {
    await task().catch((error) => signal.aborted || onError(error));
    do await sleep(rest, signal);
    while (document.hidden && !signal.aborted);
  }
}

/** Work of which only the latest run counts. */
export class Latest {
  #controller = new AbortController();

  /** @param {AbortSignal} [parent] */
  constructor(parent) {
    parent?.addEventListener("abort", () => this.stop());
  }

  /** Aborts the last run, and returns the next one's signal. */
  start() {
    this.stop();
    this.#controller = new AbortController();
    return this.#controller.signal;
  }

  stop() {
    this.#controller.abort();
  }
}
