// Light or dark. It follows the system, unless the other one was chosen.

import { iconButton } from "./dom.js";

const THEME_ITEM = "weir.theme";

export function themeButton() {
  const root = document.documentElement;
  root.style.colorScheme = localStorage.getItem(THEME_ITEM) ?? "";
  return iconButton("theme", "Switch between light and dark", () => {
    const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
    root.style.colorScheme = root.style.colorScheme === opposite ? "" : opposite;
    localStorage.setItem(THEME_ITEM, root.style.colorScheme);
  });
}
