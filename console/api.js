// Requests to weir. Paths are relative, so that the console works under a proxy's prefix.

import { parse, plain, stringify } from "./json.js";
import { setClockBy } from "./time.js";
import { watched } from "./waiting.js";

const KEY_ITEM = "weir.key";

/** Fires `refused` when weir no longer takes the key, or now wants one. */
export const credentials = new EventTarget();

export const storedKey = () => sessionStorage.getItem(KEY_ITEM);

/** @param {string | null} key */
export function storeKey(key) {
  if (key === null) sessionStorage.removeItem(KEY_ITEM);
  else sessionStorage.setItem(KEY_ITEM, key);
}

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {{message: string, line?: number, column?: number}} body
   */
  constructor(status, { message, line, column }) {
    super(message);
    this.status = status;
    this.line = line;
    this.column = column;
  }
}

/**
 * Whether the same request may succeed later.
 * @param {unknown} error
 */
export function isPassing(error) {
  return error instanceof ApiError && [0, 408, 429, 502, 503, 504].includes(error.status);
}

/**
 * @typedef {object} Options
 * @property {string} [method] GET, or POST if there is a body
 * @property {object} [body]
 * @property {string} [accept]
 * @property {string} [key] a key to try in place of the stored one
 * @property {AbortSignal} [signal]
 */

/**
 * @param {string} path
 * @param {Options} options
 */
export async function send(path, { method, body, accept, key, signal } = {}) {
  const headers = new Headers({ Accept: accept ?? "application/json" });
  const secret = key ?? storedKey();
  if (secret) headers.set("Authorization", `Bearer ${secret}`);
  if (body) headers.set("Content-Type", "application/json");
  const request = fetch(path, {
    method: method ?? (body ? "POST" : "GET"),
    body: body && stringify(body),
    cache: "no-store",
    headers,
    signal,
  });
  const response = await watched(request).catch((error) => {
    throw signal?.aborted ? error : new ApiError(0, { message: "weir cannot be reached" });
  });
  setClockBy(response);
  if (response.ok) return response;

  if (response.status === 401 && key === undefined) credentials.dispatchEvent(new Event("refused"));
  // A proxy's error page is no JSON.
  const refusal = await response.json().catch(() => null);
  throw new ApiError(response.status, { message: `the answer was ${response.status}`, ...refusal });
}

/**
 * @param {string} path
 * @param {Options} [options]
 */
export async function call(path, options) {
  const text = await (await send(path, options)).text().catch((error) => {
    throw options?.signal?.aborted ? error : new ApiError(0, { message: "the connection broke" });
  });
  return plain(parse(text));
}

/**
 * @param {Stream} stream
 * @param {string} route
 * @param {Record<string, string>} query
 */
export function streamPath(stream, route, query = {}) {
  return `api/streams/${stream.name}/${route}?${new URLSearchParams(query)}`;
}

/**
 * The stream as it is now.
 * @param {Stream} stream
 * @param {AbortSignal} signal
 */
export async function refreshed(stream, signal) {
  /** @type {Stream[]} */
  const streams = await call("api/streams", { signal });
  const found = streams.find(({ name }) => name === stream.name);
  if (!found) throw new ApiError(404, { message: `there is no stream "${stream.name}" any more` });
  return found;
}

/**
 * @param {Stream} stream
 * @param {AbortSignal} signal
 */
export async function indexesOf(stream, signal) {
  /** @type {Index[]} */
  const indexes = await call("api/index", { signal });
  return indexes.filter(({ topic }) => topic === stream.name || topic === stream.topic);
}

/**
 * Yields a body's whole lines, as many at a time as have arrived.
 * @param {Response} response
 */
export async function* linesOf(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    yield lines;
  }
}
