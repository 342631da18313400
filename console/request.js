// The Stream view's request: in the address, and as options of /v2.

import { ApiError } from "./api.js";
import { stateFilters } from "./current-state.js";
import { filtersIn, isReadable } from "./filters.js";
import { pathsIn } from "./paths.js";

export const BEGINNING = "0";
const RECENT_EVENTS = 200;

/**
 * @param {URLSearchParams} params
 * @returns {StreamRequest}
 */
export function requestIn(params) {
  /** @param {string} name */
  const flag = (name) => (params.has(name) ? !/^(false|0)$/.test(`${params.get(name)}`) : null);
  return {
    fields: params.getAll("fields").flatMap(pathsIn),
    filters: params.getAll("filters").filter(Boolean),
    search: params.get("search") ?? "",
    since: params.get("since") ?? "",
    until: params.get("until") ?? "",
    last: params.get("last") ?? "",
    latest: flag("latest") || null,
    tombstones: flag("tombstones"),
  };
}

/** @param {URLSearchParams} params */
export function unknownNamesIn(params) {
  const known = Object.keys(requestIn(params));
  return [...new Set(params.keys())].filter((name) => !known.includes(name));
}

/** @param {Partial<StreamRequest>} request */
export function paramsOf(request) {
  const params = new URLSearchParams();
  for (const [name, value] of Object.entries(request)) {
    for (const item of [value].flat()) {
      if (item !== null && item !== "") params.append(name, String(item));
    }
  }
  return params;
}

/** @param {StreamRequest} request */
export const isFiltered = ({ filters, search }) => filters.length > 0 || search !== "";

/**
 * Tombstones pass every filter on the value, so a filtered list has them only on request.
 * @param {StreamRequest} request
 */
export function wantsTombstones(request) {
  return !request.latest && (request.tombstones ?? !isFiltered(request));
}

/**
 * How many of the newest events the list starts with, or null if it starts at a time.
 * @param {StreamRequest} request
 */
export function lastOf({ since, last }) {
  if (since) return null;
  return /^\d+$/.test(last) ? Number(last) : RECENT_EVENTS;
}

/**
 * @param {StreamRequest} request
 * @param {Stream} stream
 * @param {object} [search] the filter that stands for the request's search
 * @returns {Record<string, unknown>}
 */
export function optionsOf(request, stream, search) {
  const unreadable = request.filters.find((text) => !isReadable(text));
  if (unreadable) {
    const message = `the filter ${unreadable} is not whole JSON, so the address may be cut off`;
    throw new ApiError(422, { message });
  }
  /** @type {unknown[]} */
  const filters = request.filters.flatMap(filtersIn);
  if (search) filters.push(search);
  if (request.latest) filters.push(...stateFilters(stream).filters);

  /** @type {Record<string, unknown>} */
  const options = {};
  if (request.since) Object.assign(options, { since: request.since, order: "time" });
  // Without `last`, a live start needs neither the archive nor every partition's leader.
  else if (lastOf(request)) options.last = lastOf(request);
  // Later events would leave the ones that they replace in the list.
  if (request.latest) Object.assign(options, { latest: true, until: "now" });
  if (request.until) options.until = request.until;
  if (request.fields.length > 0) options.fields = request.fields;
  if (filters.length > 0) options.filters = filters;
  options.include = ["key", "headers", ...(wantsTombstones(request) ? ["tombstones"] : [])];
  return options;
}
