// Names as SQL takes them, and the members that a type's text lists.

const MEMBER = /^(?:`((?:[^`]|``)*)`|([^:]*)):(.*)$/s;

/**
 * Always quoted, since a bare name may be a keyword or a function, such as `current_date`.
 * @param {string} name
 */
export const sqlName = (name) => `"${name.replaceAll('"', '""')}"`;

/**
 * @param {string[]} names a column's, and then those of its members
 * @param {string[]} tables
 */
export function sqlPath([column, ...members], tables) {
  // `"orders"."id"` would be read as a column of the table of that name.
  if (tables.some((table) => table.toLowerCase() === column.toLowerCase())) {
    return sqlName(column) + members.map((name) => `['${name.replaceAll("'", "''")}']`).join("");
  }
  return [column, ...members].map(sqlName).join(".");
}

/**
 * The names and types in ``struct<a:decimal(9,2),`b.c`:array<bigint>>``. Other types have none.
 * @param {string} type
 * @returns {[string, string][]}
 */
export function membersOf(type) {
  if (!type.startsWith("struct<")) return [];
  const members = [""];
  let depth = 0;
  for (const token of type.slice("struct<".length, -1).match(/`[^`]*`|./gs) ?? []) {
    if (token === "<" || token === "(") depth++;
    if (token === ">" || token === ")") depth--;
    if (token === "," && depth === 0) members.push("");
    else members[members.length - 1] += token;
  }
  return members.flatMap((member) => {
    const [, quoted, bare, inner] = MEMBER.exec(member) ?? [];
    return inner ? [[quoted?.replaceAll("``", "`") ?? bare, inner]] : [];
  });
}
