// The tables and their columns. Picking a name puts it into the query.

import { call } from "./api.js";
import { button, div, h, span } from "./dom.js";
import { counted, label } from "./format.js";
import { membersOf, sqlPath } from "./sql-names.js";
import { loadInto } from "./states.js";
import { disclosure } from "./widgets.js";

/** A query can name it, but weir's schema leaves it out. */
const HEADERS = { col_name: "kafka_headers", data_type: "map<string,string>" };

/**
 * @param {Context} context
 * @param {() => string} set
 * @param {(text: string) => void} insert
 */
export function schemaPanel({ stream, signal }, set, insert) {
  const body = div("tables");
  /** @type {Tables} */
  let tables = {};

  /**
   * @param {string[]} names
   * @param {string} type
   * @returns {HTMLElement}
   */
  function column(names, type) {
    const name = names[names.length - 1];
    const members = membersOf(type);
    const texts = [
      h("span", { class: "mono", title: name }, label(name)),
      span("note", type.replace(/<.*/s, "")),
    ];
    if (members.length > 0) {
      return disclosure(texts, () => members.map(([inner, of]) => column([...names, inner], of)));
    }
    const onclick = () => insert(sqlPath(names, Object.keys(tables)));
    return button({ class: "column-name", title: type, disabled: !name, onclick }, ...texts);
  }

  /** @param {AbortSignal} current */
  async function load(current) {
    tables = await call("api/schema", { body: { set: set() }, signal: current });
    return Object.entries(tables).map(([table, listed]) => {
      const isTaken = listed.some(({ col_name: name }) => name === HEADERS.col_name);
      const columns = isTaken || listed.length === 0 ? listed : [...listed, HEADERS];
      return disclosure(
        [h("strong", { class: "mono" }, table), span("note", counted(columns.length, "column"))],
        () => columns.map(({ col_name: name, data_type: type }) => column([name], type)),
        table === stream.name,
      );
    });
  }

  const texts = { waiting: "Finding the columns…", failed: "No schema" };
  const reload = loadInto(body, signal, texts, load);
  const attributes = { class: "card schema", "aria-label": "Schema" };
  return { element: h("aside", attributes, h("h2", {}, "Schema"), body), reload };
}
