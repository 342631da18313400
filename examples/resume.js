// Lists a stream's events. EventSource resumes by itself, without loss or repeat: weir gives it
// a cursor before the first event, and it sends the latest one back when it reconnects.

const MOST_SHOWN = 1000;

const form = /** @type {HTMLFormElement} */ (document.querySelector("form"));
const urlInput = /** @type {HTMLInputElement} */ (document.querySelector("#url"));
const keyInput = /** @type {HTMLInputElement} */ (document.querySelector("#key"));
const statusLine = /** @type {HTMLElement} */ (document.querySelector("[role=status]"));
const list = /** @type {HTMLElement} */ (document.querySelector("ol"));

/** @param {string} text */
function show(text) {
  // As text, never as markup: anyone may have written an event.
  list.appendChild(document.createElement("li")).textContent = text;
  if (list.childElementCount > MOST_SHOWN) list.firstElementChild?.remove();
}

/**
 * @param {URL} url
 * @param {string} key
 */
function follow(url, key) {
  // EventSource cannot set headers.
  if (key) url.searchParams.set("access_token", key);
  const source = new EventSource(url);
  source.addEventListener("open", () => (statusLine.textContent = "Connected."));
  source.addEventListener("message", ({ data }) => show(data));
  source.addEventListener("gap", ({ data }) => show(`gap: ${data}`));
  source.addEventListener("end", () => {
    source.close();
    statusLine.textContent = "Complete.";
  });
  source.addEventListener("error", () => {
    statusLine.textContent =
      source.readyState === EventSource.CLOSED
        ? "Refused. Check the URL, the key, and that weir's cors_origins names this page's origin."
        : "Reconnecting.";
  });
  return source;
}

/** @type {EventSource | undefined} */
let current;
form.addEventListener("submit", (event) => {
  event.preventDefault();
  current?.close();
  list.replaceChildren();
  current = follow(new URL(urlInput.value, location.href), keyInput.value);
});
