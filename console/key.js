// Asks for a key. It is kept in this tab's sessionStorage, and sent only in a header.

import { ApiError, call, storedKey, storeKey } from "./api.js";
import { button, div, fill, h } from "./dom.js";
import { adviceOn, messageOf } from "./states.js";
import { openDialog } from "./widgets.js";

/**
 * @param {string} reason
 * @param {() => void} onChange
 */
export function askForKey(reason, onChange) {
  if (document.querySelector("dialog.key")) return;
  const input = h("input", { type: "password", autocomplete: "off", required: true });
  const trouble = h("p", { class: "trouble", role: "alert" });

  /** @param {string | null} key */
  function change(key) {
    storeKey(key);
    dialog.close();
    onChange();
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    const key = input.value.trim();
    if (!/^[ -~]+$/.test(key)) {
      return fill(trouble, "A key has only ASCII letters, digits and signs. Paste it again.");
    }
    try {
      await call("api/access", { key });
      change(key);
    } catch (error) {
      const isWrong = error instanceof ApiError && error.status === 401;
      const wrong = "weir does not accept that key. Check it and try again.";
      fill(trouble, isWrong ? wrong : `${messageOf(error)} ${adviceOn(error)}`);
      input.select();
    }
  }

  const dialog = openDialog(
    "Enter a key",
    "key",
    h("p", {}, reason),
    h(
      "form",
      { class: "stack", onsubmit },
      h("label", { class: "stack tight" }, "Key or token", input),
      trouble,
      h("p", { class: "note" }, "Whoever runs weir can give you one. Only this tab keeps it."),
      div(
        "row",
        h("button", { class: "primary" }, "Continue"),
        storedKey() && button({ onclick: () => change(null) }, "Forget the key"),
      ),
    ),
  );
  input.focus();
}
