// Small controls that several views share.

import { button, div, fill, h, icon, iconButton, newId, span } from "./dom.js";

const COPIED_FOR = 1500;

/**
 * Opens a modal dialog, which leaves the page when it closes.
 * @param {string} title
 * @param {string} classes
 * @param {Child[]} children
 */
export function openDialog(title, classes, ...children) {
  const id = newId();
  const close = iconButton("close", "Close", () => dialog.close());
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { class: classes, "aria-labelledby": id, onclose: () => dialog.remove() },
    div("row spread", h("h2", { id }, title), close),
    ...children,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * A choice of one among a few. They are radio buttons, so the arrow keys work.
 * @template {string} Choice
 * @param {string} label
 * @param {Choice[]} choices
 * @param {Choice} chosen
 * @param {(choice: Choice) => unknown} onChoose
 */
export function segments(label, choices, chosen, onChoose) {
  const name = newId();
  const radios = choices.map((choice) => {
    const onchange = () => onChoose(choice);
    const radio = h("input", { type: "radio", name, checked: choice === chosen, onchange });
    return h("label", {}, radio, choice);
  });
  return h("div", { class: "segments", role: "radiogroup", "aria-label": label }, ...radios);
}

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  const caption = h("span", { "aria-live": "polite" }, label);
  const element = button({ onclick: copy }, icon("copy"), caption);

  // Outside HTTPS and loopback, a page has no `navigator.clipboard`.
  function copyBySelection() {
    const area = h("textarea", { class: "unseen" }, text());
    element.after(area);
    area.select();
    const isCopied = document.execCommand("copy");
    area.remove();
    element.focus();
    return isCopied;
  }

  async function copy() {
    let isCopied = true;
    try {
      await navigator.clipboard.writeText(text());
    } catch {
      isCopied = copyBySelection();
    }
    fill(caption, isCopied ? "Copied" : "Select it and copy by hand");
    setTimeout(() => fill(caption, label), COPIED_FOR);
  }

  return element;
}

/**
 * Content that is built when it is first opened.
 * @param {Child[]} summary
 * @param {() => Child[]} content
 * @param {boolean} isOpen
 */
export function disclosure(summary, content, isOpen = false) {
  const body = div("disclosed", ...(isOpen ? content() : []));
  const ontoggle = () => body.hasChildNodes() || fill(body, ...content());
  return h(
    "details",
    { open: isOpen, ontoggle },
    h("summary", {}, icon("chevron"), ...summary),
    body,
  );
}

/**
 * Named figures, side by side.
 * @param {string} classes
 * @param {[name: string, value: Child, note?: string][]} entries
 */
export function figures(classes, entries) {
  const groups = entries.map(([name, value, note]) =>
    div("", h("dt", {}, name), h("dd", {}, value, note && span("note", note))),
  );
  return h("dl", { class: `figures ${classes}` }, ...groups);
}
