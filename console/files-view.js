// The Files view: the snapshots and hourly batches of `articles`.

import { ApiError, call, send, storedKey } from "./api.js";
import { div, fill, h, span } from "./dom.js";
import { downloadButton, save } from "./download.js";
import { counted, HOUR, size, utc } from "./format.js";
import { adviceOn, empty, loadInto, messageOf } from "./states.js";
import { serverNow } from "./time.js";
import { disclosure, segments } from "./widgets.js";

const ABOUT = {
  Snapshots: "Each has the current articles of one wiki and namespace, as of its time.",
  Batches: "Each has one hour's last update of each article, with deletes and visibility changes.",
};

/** @param {Stream} stream */
export const hasFiles = (stream) => stream.name === "articles" && Boolean(stream.state);

/**
 * @param {string} path
 * @param {string} name
 * @param {AbortSignal} signal
 * @param {(text: string) => void} tell
 */
async function download(path, name, signal, tell) {
  tell("Preparing…");
  const response = await send(path, { accept: "*/*", signal });
  const bytes = size(Number(response.headers.get("Content-Length")));
  // The browser writes a link's file straight to disk, but a link cannot carry a key's header.
  if (storedKey() === null) {
    await response.body?.cancel();
    h("a", { href: path, download: name }).click();
    return tell(`${bytes}, in the browser's downloads`);
  }
  tell(`Fetching ${bytes}. Stay on this page.`);
  const content = await response.blob().catch(() => {
    throw new ApiError(503, { message: "the download broke off, and nothing was saved" });
  });
  save(name, content);
  tell(`${bytes} saved`);
}

/**
 * @param {string} path
 * @param {string} identifier
 * @param {AbortSignal} signal
 */
function downloader(path, identifier, signal) {
  const state = h("span", { class: "note", role: "status" });
  const start = downloadButton(".tar.gz", async () => {
    start.disabled = true;
    try {
      await download(`${path}/download`, `${identifier}.tar.gz`, signal, (t) => fill(state, t));
    } catch (error) {
      fill(state, span("trouble", `${messageOf(error)} ${adviceOn(error)}`));
    }
    start.disabled = false;
  });
  start.ariaLabel = `Download ${identifier}`;
  return div("row wrap downloader", state, start);
}

/**
 * @param {string} root
 * @param {ExportedFile} file
 * @param {AbortSignal} signal
 */
function rowOf(root, { identifier, date_modified: time, chunks = [] }, signal) {
  const path = `${root}/${identifier}`;
  /** @param {string} chunk */
  const chunkRow = (chunk) =>
    div(
      "row spread wrap",
      span("mono", chunk),
      downloader(`${path}/chunks/${chunk}`, chunk, signal),
    );
  const name = div("row wrap", span("mono", identifier), span("note", `up to ${utc(time)}`));
  return h(
    "li",
    {},
    div("row spread", name, downloader(path, identifier, signal)),
    chunks.length > 1 && disclosure([counted(chunks.length, "chunk")], () => chunks.map(chunkRow)),
  );
}

/** @param {Context} context */
export function filesView({ stream, params, remember, signal }) {
  if (!hasFiles(stream)) {
    return empty("This stream has no files", "Only articles has them, while it keeps its state.");
  }
  const lastHour = new Date(serverNow() - HOUR).toISOString().slice(0, 13);
  const given = /^\d{4}-\d\d-\d\dT\d\d$/.exec(params.get("hour") ?? "")?.[0];
  const [givenDay, givenHour] = (given ?? lastHour).split("T");
  /** @type {keyof typeof ABOUT} */
  let kind = given ? "Batches" : "Snapshots";

  const day = h("input", { type: "date", "aria-label": "Day", value: givenDay, onchange: change });
  const hours = Array.from({ length: 24 }, (_, number) => String(number).padStart(2, "0"));
  const options = hours.map((value) =>
    h("option", { value, selected: value === givenHour }, `${value}:00 UTC`),
  );
  const hour = h("select", { "aria-label": "Hour", onchange: change }, ...options);
  const [when, body] = [div("row", day, hour), div("stack")];
  when.hidden = kind === "Snapshots";

  function change() {
    if (!day.value) return;
    when.hidden = kind === "Snapshots";
    remember(new URLSearchParams(when.hidden ? {} : { hour: `${day.value}T${hour.value}` }), true);
    reload();
  }

  /** @param {AbortSignal} current */
  async function load(current) {
    const root = kind === "Snapshots" ? "v2/snapshots" : `v2/batches/${day.value}/${hour.value}`;
    /** @type {ExportedFile[]} */
    let files;
    try {
      files = await call(root, { signal: current });
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 404)) throw error;
      return [empty("No files", messageOf(error))];
    }
    if (files.length === 0) return [empty("No files", "There are no articles for this time.")];
    return [
      h("p", { class: "note" }, `${counted(files.length, "file")}. ${ABOUT[kind]}`),
      h("ul", { class: "card files" }, ...files.map((file) => rowOf(root, file, signal))),
    ];
  }

  const texts = { waiting: "Listing the files…", failed: "The files cannot be listed" };
  const reload = loadInto(body, signal, texts, load);
  const kinds = segments("Kind", ["Snapshots", "Batches"], kind, (chosen) => {
    kind = chosen;
    change();
  });
  const heading = div("row spread wrap", h("h1", {}, "Files"), div("row wrap", when, kinds));
  return div("page", heading, body);
}
