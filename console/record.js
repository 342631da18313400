// A record's key, headers and value, whether or not it is an event.

import { ApiError, send, streamPath } from "./api.js";
import { div, h } from "./dom.js";
import { downloadButton, save } from "./download.js";
import { keyText } from "./event.js";
import { size } from "./format.js";
import { parse } from "./json.js";
import { jsonTree } from "./json-tree.js";
import { messageOf } from "./states.js";

/** @typedef {import("./json.js").Json} Json */

/**
 * @typedef {object} RawRecord
 * @property {"Event" | "Tombstone" | "No event"} kind
 * @property {string} time
 * @property {Json} key
 * @property {Map<string, Json>} headers
 * @property {Uint8Array<ArrayBuffer>} [bytes] absent for a tombstone, or where weir withholds them
 * @property {string} [problem]
 */

const MOST_BYTES = 4096;
const BYTES_A_LINE = 16;

/**
 * Nothing, if the offset holds no record that the stream shows.
 * @param {Stream} stream
 * @param {Place} place
 * @param {AbortSignal} signal
 * @returns {Promise<RawRecord | undefined>}
 */
export async function fetchRecord(stream, { partition, offset }, signal) {
  let response;
  try {
    response = await send(streamPath(stream, `records/${partition}/${offset}`), { signal });
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return undefined;
    throw error;
  }
  const answer = /** @type {Map<string, any>} */ (parse(await response.text()));
  const [base64, problem] = [answer.get("value_base64"), answer.get("problem")];
  /** @type {RawRecord} */
  const record = {
    kind: problem ? "No event" : "Event",
    time: answer.get("timestamp"),
    key: answer.get("key") ?? null,
    headers: answer.get("headers") ?? new Map(),
    problem,
  };
  if (base64 === null) record.kind = "Tombstone";
  if (typeof base64 === "string") {
    record.bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  }
  return record;
}

/**
 * Nothing, if they are not printable UTF-8.
 * @param {Uint8Array} bytes
 */
export function textOf(bytes) {
  try {
    // `stream` lets the last character be cut.
    const decoder = new TextDecoder("utf-8", { fatal: true });
    const text = decoder.decode(bytes.subarray(0, MOST_BYTES), {
      stream: bytes.length > MOST_BYTES,
    });
    return /[^\P{Cc}\t\r\n]/u.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} bytes */
export const hexOf = (bytes) => [...bytes].map((b) => b.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes */
function hexLines(bytes) {
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, MOST_BYTES); at += BYTES_A_LINE) {
    lines.push(hexOf(bytes.subarray(at, at + BYTES_A_LINE)));
  }
  return lines.join("\n");
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
const part = (title, ...content) =>
  h("section", { class: "part", "aria-label": title }, h("h3", {}, title), ...content);

/** @param {string} text */
export const remark = (text) => h("p", { class: "note" }, text);

/**
 * @param {Json} key
 * @param {Map<string, Json>} headers
 * @param {Child[]} value
 */
export function recordParts(key, headers, ...value) {
  const shownKey = key instanceof Map ? jsonTree(key) : div("tree", div("leaf", keyText(key)));
  return [
    key !== null && part("Key", key === "" ? remark("Empty.") : shownKey),
    headers.size > 0 && part("Headers", jsonTree(headers)),
    part("Value", ...value),
  ];
}

/**
 * @param {RawRecord} record
 * @param {string} fileName
 */
export function recordDetails({ kind, key, headers, bytes, problem }, fileName) {
  if (kind === "Tombstone") return recordParts(key, headers, remark("None: it is a tombstone."));
  const why = problem && remark(`It is no event: ${messageOf(problem)}`);
  if (!bytes) return recordParts(key, headers, why);
  if (kind === "Event") {
    const members = /** @type {Map<string, Json>} */ (parse(new TextDecoder().decode(bytes)));
    return recordParts(key, headers, jsonTree(members));
  }
  const isCut = bytes.length > MOST_BYTES;
  const extent = `${size(bytes.length)}${isCut ? `, of which the first ${size(MOST_BYTES)}` : ""}:`;
  return recordParts(
    key,
    headers,
    why,
    remark(extent),
    h("pre", { class: "code" }, textOf(bytes) ?? hexLines(bytes)),
    downloadButton("the value", () => save(fileName, new Blob([bytes]))),
  );
}
