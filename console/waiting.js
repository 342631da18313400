// Says so when requests wait because weir does not answer, or the browser has no free connection.

import { div, fill } from "./dom.js";
import { SECOND } from "./format.js";

const PATIENCE = 2 * SECOND;

export const waitingNotice = div("waiting");
let isProbing = false;

/** HTTP/2 has no limit of six connections to a host. */
export function hasFewConnections() {
  const [page] = /** @type {PerformanceResourceTiming[]} */ (
    performance.getEntriesByType("navigation")
  );
  return !["h2", "h3"].includes(page?.nextHopProtocol);
}

/** A slow query is no trouble. A slow `healthz` is. */
async function probe() {
  if (isProbing) return;
  isProbing = true;
  const limit =
    " It may be busy, or the browser's six HTTP/1.1 connections to it may all be in use." +
    " Pause, hide or close its other windows.";
  const timer = setTimeout(
    () => fill(waitingNotice, "A request is waiting for weir.", hasFewConnections() && limit),
    PATIENCE,
  );
  // A failure is reported by the request that waited.
  await fetch("healthz", { cache: "no-store" }).catch(() => null);
  clearTimeout(timer);
  fill(waitingNotice);
  isProbing = false;
}

/** @param {Promise<Response>} request */
export function watched(request) {
  const timer = setInterval(probe, PATIENCE);
  return request.finally(() => clearInterval(timer));
}
