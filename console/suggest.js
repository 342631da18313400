// A text box with suggestions, as the ARIA combobox pattern describes it.

import { div, fill, h, newId, span } from "./dom.js";

const MOST_SHOWN = 100;

/** @typedef {{value: string, hint?: string}} Suggestion */

/**
 * Any text may be entered. Enter takes the highlighted suggestion, or else submits the form.
 * @param {{label: string, placeholder: string}} texts
 * @param {() => Suggestion[]} suggestions
 * @param {() => unknown} [onPick]
 */
export function suggestingInput({ label, placeholder }, suggestions, onPick) {
  const id = newId();
  const list = h("ul", { id, role: "listbox", "aria-label": "Suggestions", tabindex: -1 });
  const input = h("input", {
    role: "combobox",
    "aria-label": label,
    "aria-controls": id,
    "aria-autocomplete": "list",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    placeholder,
    oninput: open,
    onclick: open,
    onblur: () => show([]),
    onkeydown,
  });
  /** @type {Suggestion[]} */
  let shown = [];
  let active = -1;

  function open() {
    const typed = input.value.toLowerCase();
    /** @param {Suggestion} suggestion */
    const rank = ({ value }) => value.toLowerCase().indexOf(typed);
    const matches = suggestions().filter((suggestion) => rank(suggestion) >= 0);
    if (matches.length === 1 && matches[0].value === input.value) return show([]);
    show(matches.sort((a, b) => Math.sign(rank(a)) - Math.sign(rank(b))).slice(0, MOST_SHOWN));
  }

  /** @param {Suggestion[]} matches */
  function show(matches) {
    shown = matches;
    const options = shown.map(({ value, hint }, index) =>
      h(
        "li",
        { id: `${id}-${index}`, role: "option", onclick: () => pick(value) },
        span("mono", value),
        span("note", hint),
      ),
    );
    fill(list, ...options);
    list.hidden = shown.length === 0;
    input.ariaExpanded = String(!list.hidden);
    input.removeAttribute("aria-activedescendant");
    active = -1;
  }

  /** @param {number} index */
  function highlight(index) {
    list.children[active]?.removeAttribute("aria-selected");
    active = (index + shown.length) % shown.length;
    const option = list.children[active];
    option.ariaSelected = "true";
    option.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", option.id);
  }

  /** @param {string} value */
  function pick(value) {
    input.value = value;
    show([]);
    onPick?.();
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      if (list.hidden) open();
      if (!list.hidden) highlight(event.key === "ArrowDown" ? active + 1 : Math.max(active, 0) - 1);
    } else if (event.key === "Enter" && active >= 0) {
      event.preventDefault();
      pick(shown[active].value);
    } else if (event.key === "Enter" || event.key === "Escape") {
      show([]);
    }
  }

  // A click on the list must not blur the input, which would close the list first.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  show([]);
  const refresh = () => document.activeElement === input && open();
  return { element: div("suggesting", input, list), input, refresh };
}
