// Work that ends with an abort signal.

import { isPassing } from "./api.js";

const RETRY_REST = 2000;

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
 * Resolves when the page can be seen, or early if aborted.
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function whenVisible(signal) {
  return new Promise((resolve) => {
    function check() {
      if (document.hidden && !signal.aborted) return;
      document.removeEventListener("visibilitychange", check);
      signal.removeEventListener("abort", check);
      resolve();
    }
    document.addEventListener("visibilitychange", check);
    signal.addEventListener("abort", check);
    check();
  });
}

/**
 * Runs a task until it succeeds, or throws an error that will not pass.
 * @template Result
 * @param {AbortSignal} signal
 * @param {() => Promise<Result>} task
 * @param {(error: unknown) => void} onSetback
 */
export async function keepTrying(signal, task, onSetback) {
  for (;;) {
    signal.throwIfAborted();
    try {
      return await task();
    } catch (error) {
      if (signal.aborted || !isPassing(error)) throw error;
      onSetback(error);
    }
    await sleep(RETRY_REST, signal);
    await whenVisible(signal);
  }
}

/**
 * Makes a function that runs the task at once, or at the end of the rest since its last run.
 * @param {number} rest
 * @param {() => void} task
 */
export function throttled(rest, task) {
  let [isResting, isDue] = [false, false];
  return function run() {
    isDue = isResting;
    if (isResting) return;
    task();
    isResting = true;
    setTimeout(() => {
      isResting = false;
      if (isDue) run();
    }, rest);
  };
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
    await sleep(rest, signal);
    await whenVisible(signal);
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
