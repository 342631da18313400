// Saves the events that are listed.

import { div, h } from "./dom.js";
import { csvOf, downloadButton, ndjsonOf, save } from "./download.js";
import { counted } from "./format.js";
import { openDialog } from "./widgets.js";

/**
 * @param {Stream} stream
 * @param {import("./event.js").StreamEvent[]} events
 * @param {string} extent what the list says of its completeness
 */
export function openDownload(stream, events, extent) {
  const name = `${stream.name}-${events.length}-events`;
  const ndjson = () => save(`${name}.ndjson`, ndjsonOf(events.map((event) => event.text)));
  const csv = () => save(`${name}.csv`, csvOf(events.map((event) => event.cells())));
  return openDialog(
    "Download the list",
    "",
    h(
      "p",
      {},
      `The file has the list's ${counted(events.length, "event")}, newest first. `,
      extent,
    ),
    div("row", downloadButton("NDJSON", ndjson), downloadButton("CSV", csv)),
    h("p", { class: "note" }, "For more than the list holds, run the request from Code."),
  );
}
