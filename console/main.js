// The shell: finds out what may be seen, and shows the view that `#/STREAM/VIEW?PARAMS` names.

import { ApiError, call, credentials, storedKey, storeKey } from "./api.js";
import { button, fill, h, icon, span } from "./dom.js";
import { fieldsView } from "./fields-view.js";
import { askForKey } from "./key.js";
import { overviewView } from "./overview-view.js";

import { sqlView } from "./sql-view.js";
import { empty, failure, loading } from "./states.js";
import { streamView } from "./stream-view.js";
import { Latest } from "./tasks.js";
import { themeButton } from "./theme.js";
import { addressOf } from "./widgets.js";

const VIEWS = [
  { id: "stream", title: "Stream", scope: "stream", build: streamView },
  { id: "overview", title: "Overview", scope: "query", build: overviewView },
  { id: "fields", title: "Fields", scope: "query", build: fieldsView },
  { id: "sql", title: "SQL", scope: "query", build: sqlView },
];

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

const main = byId("view");
const picker = /** @type {HTMLSelectElement} */ (byId("stream"));
const links = VIEWS.map(({ title }) => h("a", {}, title));
const keyButton = button({ class: "quiet", hidden: true, onclick: offerKey });
const visit = new Latest();
/** Each view's last state, by its bare address, so that a look at another view loses nothing. */
const lastParams = new Map();

function offerKey() {
  askForKey("A key decides which streams you see, and what you may do with them.", show);
}

/**
 * @param {string} title
 * @param {string} nextStep
 */
function locked(title, nextStep) {
  return empty(title, nextStep, button({ class: "primary", onclick: offerKey }, "Enter a key"));
}

function demandKey() {
  const reason = "This weir shows its streams only with a key.";
  askForKey(reason, show);
  return locked("A key is needed", reason);
}

/** @param {string | null} identity */
function showIdentity(identity) {
  fill(keyButton, icon("key"), span("identity", identity ?? "Use a key"));
  keyButton.ariaLabel = identity && `Key: ${identity}`;
  keyButton.hidden = false;
}

/**
 * @param {Access} access
 * @param {Stream[]} streams
 * @param {AbortSignal} signal
 */
function route(access, streams, signal) {
  const [, name, viewId, query] = /^#\/([^/]*)\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const allowed = VIEWS.filter(({ scope }) => access.scopes.includes(scope));
  const view = VIEWS.find(({ id }) => id === viewId) ?? allowed[0];
  const stream = name ? streams.find((each) => each.name === name) : streams[0];

  fill(picker, ...streams.map((each) => h("option", {}, each.name)));
  picker.value = stream?.name ?? "";
  picker.hidden = false;
  picker.onchange = () => (location.hash = addressOf(picker.value, view.id));
  if (!stream) return empty(`There is no stream “${name}”`, "Pick another one at the top.");

  /** @param {URLSearchParams} params */
  const remember = (params) => {
    history.replaceState(null, "", addressOf(stream.name, view.id, params));
    lastParams.set(addressOf(stream.name, view.id), params);
    VIEWS.forEach(({ id }, index) => {
      links[index].href = addressOf(stream.name, id, lastParams.get(addressOf(stream.name, id)));
      links[index].ariaCurrent = id === view.id ? "page" : null;
    });
  };
  const params = new URLSearchParams(query);
  remember(params);
  byId("views").hidden = false;
  document.title = `${stream.name} · ${view.title} · weir`;

  if (!allowed.includes(view)) {
    return locked(`${view.title} is not open to you`, `Use a key with the ${view.scope} scope.`);
  }
  if (stream.error) {
    return failure("This stream is away", new ApiError(503, { message: stream.error }), show);
  }
  return view.build({ stream, access, params, remember, signal });
}

/** @param {AbortSignal} signal */
async function load(signal) {
  /** @type {Access} */
  const access = await call("api/access", { signal });
  if (access.asks_for_key) showIdentity(access.identity);
  const mayRead = VIEWS.some(({ scope }) => access.scopes.includes(scope));
  /** @type {Stream[]} */
  const streams = mayRead ? await call("api/streams", { signal }) : [];
  signal.throwIfAborted();
  if (streams.length > 0) return route(access, streams, signal);

  picker.hidden = byId("views").hidden = true;
  if (mayRead) {
    return empty(
      "There are no streams to show",
      access.asks_for_key ? "Use a key that is granted one." : "Start weir with --stream NAME.",
      button({ onclick: show }, "Look again"),
    );
  }
  if (access.identity) {
    return locked("This key cannot read", "Use a key with the stream or the query scope.");
  }
  return demandKey();
}

async function show() {
  const signal = visit.start();
  fill(main, loading("Loading…"));
  try {
    fill(main, await load(signal));
  } catch (error) {
    if (!signal.aborted) fill(main, failure("The console cannot load", error, show));
  }
}

credentials.addEventListener("refused", () => {
  if (storedKey()) {
    storeKey(null);
    askForKey("weir no longer accepts the key. Enter another one.", show);
    show();
  } else {
    visit.stop();
    showIdentity(null);
    fill(main, demandKey());
  }
});
addEventListener("hashchange", show);
fill(byId("views"), ...links);
byId("tools").append(keyButton, themeButton());
show();
