// The Stream view's request: in the address, and as options of /v2.

/** The operators of filters, and how each reads. */
export const OPERATORS = new Map([
  ["eq", "="],
  ["ne", "≠"],
  ["lt", "<"],
  ["lte", "≤"],
  ["gt", ">"],
  ["gte", "≥"],
  ["prefix", "starts with"],
  ["contains", "contains"],
  ["exists", "exists"],
]);

const RECENT_EVENTS = 200;
/** Fewer than the list keeps, or the partitions that are read first would lose their newest. */
const RECENT_CANDIDATES = 900;

/**
 * Values stay text: weir compares numbers and booleans by meaning, and text loses no digits.
 * @param {string} text
 * @returns {Filter[]} none, if the address was mangled
 */
function filterIn(text) {
  try {
    const { field, op, value } = JSON.parse(text);
    const isFilter = typeof field === "string" && typeof value === "string" && OPERATORS.has(op);
    return isFilter ? [{ field, op, value }] : [];
  } catch {
    return [];
  }
}

/**
 * @param {URLSearchParams} params
 * @returns {StreamRequest}
 */
export function requestIn(params) {
  return {
    fields: params.getAll("fields"),
    filters: params.getAll("filters").flatMap(filterIn),
    since: params.get("since") ?? "",
    until: params.get("until") ?? "",
  };
}

/** @param {StreamRequest} request */
export function optionsOf(request) {
  return Object.fromEntries(Object.entries(request).filter(([, value]) => value.length > 0));
}

/** @param {StreamRequest} request */
export function paramsOf(request) {
  const params = new URLSearchParams();
  for (const [name, value] of Object.entries(optionsOf(request))) {
    for (const item of [value].flat()) {
      params.append(name, typeof item === "string" ? item : JSON.stringify(item));
    }
  }
  return params;
}

/**
 * A cut shortly before the end, so that a quiet stream has something to show too.
 * @param {Stream} stream
 * @param {StreamRequest} request
 */
export function recentOffsets({ start, end }, { filters }) {
  const used = Object.keys(end).filter((partition) => end[partition] > start[partition]);
  const wanted = filters.length > 0 ? RECENT_CANDIDATES : RECENT_EVENTS;
  const each = BigInt(Math.floor(wanted / Math.max(used.length, 1)) || 1);
  const offsets = Object.entries(end).map(([partition, last]) => {
    const offset = BigInt(last) - each;
    return [partition, String(offset > start[partition] ? offset : start[partition])];
  });
  return Object.fromEntries(offsets);
}
