// The tables and their columns. Picking a name puts it into the query.

import { call } from "./api.js";
import { button, div, fill, h, span } from "./dom.js";
import { counted } from "./format.js";
import { isSqlWord } from "./highlight.js";
import { failure, loading } from "./states.js";
import { disclosure } from "./widgets.js";

/** @param {string} name */
export function sqlName(name) {
  return /^[a-z_]\w*$/i.test(name) && !isSqlWord(name) ? name : `"${name.replaceAll('"', '""')}"`;
}

/**
 * The names and types in `struct<a:string,b:array<bigint>>`. Other types have none.
 * @param {string} type
 * @returns {[string, string][]}
 */
function membersOf(type) {
  if (!type.startsWith("struct<")) return [];
  const members = [""];
  let depth = 0;
  for (const character of type.slice("struct<".length, -1)) {
    depth += Number(character === "<") - Number(character === ">");
    if (character === "," && depth === 0) members.push("");
    else members[members.length - 1] += character;
  }
  return members.flatMap((member) => {
    const [, name, inner] = /^(.*?):((?:struct<|array<).*|\w+)$/s.exec(member) ?? [];
    return name === undefined ? [] : [[name, inner]];
  });
}

/**
 * @param {Context} context
 * @param {(text: string) => void} insert
 */
export function schemaPanel({ stream, signal }, insert) {
  const body = div("tables");

  /**
   * @param {string} name
   * @param {string} type
   * @param {string} prefix
   * @returns {HTMLElement}
   */
  function column(name, type, prefix) {
    const path = prefix + sqlName(name);
    const members = membersOf(type);
    const texts = [span("mono", name), span("note", type.replace(/<.*/s, ""))];
    if (members.length === 0) {
      return button({ class: "column-name", title: type, onclick: () => insert(path) }, ...texts);
    }
    return disclosure(texts, () => members.map((member) => column(...member, `${path}.`)));
  }

  async function load() {
    fill(body, loading("Finding the columns…"));
    try {
      /** @type {Tables} */
      const tables = await call("api/schema", { body: {}, signal });
      const entries = Object.entries(tables).map(([table, columns]) =>
        disclosure(
          [h("strong", { class: "mono" }, table), span("note", counted(columns.length, "column"))],
          () => columns.map(({ col_name: name, data_type: type }) => column(name, type, "")),
          table === stream.name,
        ),
      );
      fill(body, ...entries);
    } catch (error) {
      fill(body, failure("No schema", error, load));
    }
  }

  load();
  return h("aside", { class: "card schema", "aria-label": "Schema" }, h("h2", {}, "Schema"), body);
}
