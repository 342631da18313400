// The shell: finds out what may be seen, and shows the view that `#/STREAM/VIEW?PARAMS` names.

import { addressOf, currentAddress, lastAddressOf, writeAddress } from "./address.js";
import { call, credentials, storedKey, storeKey } from "./api.js";
import { button, fill, h, icon, span } from "./dom.js";
import { fieldsView } from "./fields-view.js";
import { filesView, hasFiles } from "./files-view.js";
import { askForKey } from "./key.js";
import { overviewView } from "./overview-view.js";
import { recordsView } from "./records-view.js";
import { sqlView } from "./sql-view.js";
import { empty, loadInto } from "./states.js";
import { streamView } from "./stream-view.js";
import { themeButton } from "./theme.js";
import { waitingNotice } from "./waiting.js";

const VIEWS = [
  { id: "stream", title: "Stream", scope: "stream", build: streamView },
  { id: "records", title: "Records", scope: "query", build: recordsView },
  { id: "overview", title: "Overview", scope: "query", build: overviewView },
  { id: "fields", title: "Fields", scope: "query", build: fieldsView },
  { id: "sql", title: "SQL", scope: "query", build: sqlView },
  { id: "files", title: "Files", scope: "stream", build: filesView, suits: hasFiles },
];

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

const main = byId("view");
const picker = /** @type {HTMLSelectElement} */ (byId("stream"));
const links = VIEWS.map(({ title }) => h("a", {}, title));
const keyButton = button({ class: "quiet", hidden: true, onclick: offerKey });
let hasKeyChanged = false;
let needsKey = false;

function onKeyChange() {
  hasKeyChanged = true;
  needsKey = false;
  show();
}

function offerKey() {
  askForKey("A key decides which streams you see, and what you may do with them.", onKeyChange);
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
  askForKey(reason, onKeyChange);
  return locked("A key is needed", reason);
}

/** @param {string | null} identity */
function showIdentity(identity) {
  fill(keyButton, icon("key"), span("identity", identity ?? "Use a key"));
  keyButton.ariaLabel = identity && `Key: ${identity}`;
  keyButton.hidden = false;
}

/**
 * @param {string} name
 * @param {Access} access
 */
function unknownStream(name, access) {
  byId("views").hidden = true;
  if (!access.asks_for_key) {
    return empty(`There is no stream “${name}”`, "Pick another one at the top.");
  }
  const advice = "It does not exist, or needs another key. Pick another stream at the top.";
  return locked(`“${name}” is not open to you`, advice);
}

/**
 * @param {Access} access
 * @param {Stream[]} streams
 * @param {AbortSignal} signal
 */
function route(access, streams, signal) {
  const allowed = VIEWS.filter(({ scope }) => access.scopes.includes(scope));
  /** @param {string} name */
  const find = (name) => (name ? streams.find((each) => each.name === name) : streams[0]);
  // A new key may be for other streams than the one that was open.
  if (hasKeyChanged && !find(currentAddress().stream)) {
    history.pushState(null, "", addressOf(streams[0].name, allowed[0].id));
  }
  hasKeyChanged = false;
  const { stream: name, view: viewId, params } = currentAddress();
  const view = VIEWS.find(({ id }) => id === viewId) ?? allowed[0];
  const stream = find(name);

  fill(picker, ...streams.map((each) => h("option", {}, each.name)));
  picker.value = stream?.name ?? "";
  picker.hidden = false;
  picker.onchange = () => {
    const next = view.suits ? allowed[0] : view;
    location.hash = lastAddressOf(picker.value, next.id);
  };
  if (!stream) return unknownStream(name, access);

  let address = location.hash;
  /** @type {Context["remember"]} */
  const remember = (state, isNewEntry = false) => {
    // A view may be late, and must not write over the next one's address.
    if (signal.aborted || location.hash !== address) return false;
    writeAddress(stream.name, view.id, state, isNewEntry);
    const hasChanged = location.hash !== address;
    address = location.hash;
    VIEWS.forEach(({ id, suits }, index) => {
      links[index].href = lastAddressOf(stream.name, id);
      links[index].ariaCurrent = id === view.id ? "page" : null;
      links[index].hidden = suits ? !suits(stream) : false;
    });
    return hasChanged;
  };
  remember(params);
  byId("views").hidden = false;
  document.title = `${stream.name} · ${view.title} · weir`;

  if (!allowed.includes(view)) {
    return locked(`${view.title} is not open to you`, `Use a key with the ${view.scope} scope.`);
  }
  return view.build({ stream, access, params, remember, signal });
}

/** @param {AbortSignal} signal */
async function load(signal) {
  if (needsKey) return demandKey();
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

credentials.addEventListener("refused", () => {
  if (storedKey()) {
    storeKey(null);
    askForKey("weir no longer accepts the key. Enter another one.", onKeyChange);
  } else {
    needsKey = true;
    showIdentity(null);
  }
  show();
});
addEventListener("hashchange", () => {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  show();
});
fill(byId("views"), ...links);
byId("tools").append(keyButton, themeButton());
waitingNotice.role = "status";
main.before(waitingNotice);
const texts = { waiting: "Loading…", failed: "The console cannot load" };
const show = loadInto(main, undefined, texts, async (signal) => [await load(signal)]);
