// Notes above the list on what it may lack: skipped records, and the reach of a search.

import { addressOf } from "./address.js";
import { div, fill, h, span } from "./dom.js";
import { counted } from "./format.js";
import { messageOf, warning } from "./states.js";
import { disclosure } from "./widgets.js";

const PLACE = /offset (\d+) of partition (\d+)/;

/** @param {Context} context */
export function skippedNotice({ stream, access }) {
  const element = div("");
  /** @type {Map<string, HTMLElement>} */
  const notices = new Map();

  /** @param {string} text one of weir's warnings, which it repeats on each connection */
  function add(text) {
    const [, offset, partition] = PLACE.exec(text) ?? [];
    const href = addressOf(stream.name, "records", { partition, offset });
    const link = offset && access.scopes.includes("query") && h("a", { href }, "Show the record");
    const kind = text.replace(/\d.*/s, "");
    notices.set(kind, warning(`Not every record is listed: ${messageOf(text)} `, link));
    fill(element, ...notices.values());
  }

  function clear() {
    notices.clear();
    fill(element);
  }

  return { element, add, clear };
}

/** @param {{paths: string[], doubt: string}} search */
export function searchNotice({ paths, doubt }) {
  const headline = `The search covers the key and ${counted(paths.length, "field")}. ${doubt}`;
  const rest = "Headers are not searched, nor fields that only the archive or later events have.";
  const details = () => [span("mono", paths.join(", ")), h("p", {}, rest)];
  const content = disclosure([headline], details);
  return doubt ? warning(content) : div("note searched", content);
}
