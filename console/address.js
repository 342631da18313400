// Addresses of the form `#/STREAM/VIEW?PARAMS`, and the last state of each view in this tab.

const ITEM = "weir.view:";
/** Browsers limit how often a page may change its address. */
export const TYPING_KEPT_EVERY = 350;

/**
 * @param {string} stream
 * @param {string} view
 * @param {URLSearchParams | Record<string, string> | string} params
 */
export function addressOf(stream, view, params = {}) {
  const query = String(new URLSearchParams(params));
  return `#/${stream}/${view}${query && `?${query}`}`;
}

export function currentAddress() {
  const [, stream, view, query] = /^#\/([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  return { stream, view, params: new URLSearchParams(query) };
}

/**
 * The address of a view as it was left.
 * @param {string} stream
 * @param {string} view
 */
export function lastAddressOf(stream, view) {
  return addressOf(stream, view, sessionStorage.getItem(ITEM + addressOf(stream, view)) ?? "");
}

/**
 * @param {string} stream
 * @param {string} view
 * @param {URLSearchParams} params
 * @param {boolean} isNewEntry whether Back is to return to the present address
 */
export function writeAddress(stream, view, params, isNewEntry) {
  const address = addressOf(stream, view, params);
  if (isNewEntry && address !== location.hash) history.pushState(null, "", address);
  else history.replaceState(null, "", address);

  const item = ITEM + addressOf(stream, view);
  if (params.size > 0) sessionStorage.setItem(item, String(params));
  else sessionStorage.removeItem(item);
}
