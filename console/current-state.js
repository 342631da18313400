// `latest` also sends deletes and events that change no key. These filters leave them out.

const SHORT_EQUALITY = /^([^=!<>^*~`]+)(==|=|!=)(.*)$/s;

/**
 * The filter that holds where this one does not, if there is such an operator.
 * @param {any} filter
 * @returns {object | undefined}
 */
function opposite(filter) {
  if (Array.isArray(filter)) return filter.length === 1 ? opposite(filter[0]) : undefined;
  if (typeof filter === "string") {
    const [, field, sign, rest] = SHORT_EQUALITY.exec(filter) ?? [];
    if (!field) return undefined;
    const value = field.endsWith(" ") ? rest.trimStart() : rest;
    return { field: field.trim(), op: sign === "!=" ? "eq" : "ne", value };
  }
  if (!filter.field) return undefined;
  const op = filter.op ?? "eq";
  if (op === "eq") return { ...filter, op: "ne" };
  if (op === "ne") return { ...filter, op: "eq" };
  if (op === "exists") return { ...filter, value: String(filter.value) === "false" };
  return undefined;
}

/** @param {Stream} stream */
export function stateFilters({ state }) {
  if (!state) return { filters: [], listsDeletes: true };
  const keyPaths = state.key === "kafka" ? ["event.kafka_key"] : [state.key].flat();
  /** @type {object[]} */
  const conditions = [
    ...keyPaths.map((field) => ({ field, op: "exists" })),
    { field: "event.type", op: "ne", value: "visibility-change" },
  ];
  const deleted = [state.deleted ?? []].flat();
  const isKept = opposite(deleted);
  if (isKept) conditions.push(isKept);
  // In a group, an `eq` does not become an alternative to the user's own on that field.
  return { filters: [{ all: conditions }], listsDeletes: deleted.length > 0 && !isKept };
}
