// The Records view: one partition, offset by offset, with the records that are no events.

import { ApiError, call, refreshed, streamPath } from "./api.js";
import { button, div, h, span } from "./dom.js";
import { keyText } from "./event.js";
import { clip, counted, utc } from "./format.js";
import { stringify } from "./json.js";
import { fetchRecord, hexOf, recordDetails, textOf } from "./record.js";
import { empty, loadInto, messageOf } from "./states.js";
import { disclosure } from "./widgets.js";

/** weir has no route for a page of records, so each is a request. */
const PAGE = 20n;
const LONGEST_PREVIEW = 160;

/** @typedef {{partition: string, offset?: bigint}} Spot the page's newest offset; absent for the end */

/**
 * @param {Stream} stream
 * @param {Place} place
 * @param {import("./record.js").RawRecord | ApiError | undefined} record
 * @param {boolean} isOpen
 */
function rowOf(stream, { partition, offset }, record, isOpen) {
  const place = span("mono offset", String(offset));
  if (!record) {
    const why = "No record: compacted, expired, a transaction's marker, or hidden by a filter";
    return h("li", { class: "absent" }, place, span("note", why));
  }
  if (record instanceof ApiError) {
    return h("li", { class: "absent" }, place, span("trouble", `Not read: ${messageOf(record)}`));
  }
  const { kind, key, bytes, time } = record;
  const preview = bytes && (textOf(bytes) ?? hexOf(bytes.subarray(0, LONGEST_PREVIEW)));
  const summary = [
    place,
    span(kind === "Event" ? "badge good" : "badge odd", kind),
    key !== null && h("bdi", { class: "key" }, clip(String(keyText(key)), LONGEST_PREVIEW)),
    h("bdi", { class: "pairs" }, clip(preview ?? "", LONGEST_PREVIEW)),
    h("time", { class: "note", datetime: time }, utc(time)),
  ];
  const details = () => recordDetails(record, `${stream.name}-${partition}-${offset}.bin`);
  return h("li", {}, disclosure(summary, details, isOpen));
}

/**
 * The last offset before `end` whose record is no event, by bisection on weir's totals.
 * @param {Stream} stream
 * @param {string} partition
 * @param {bigint} end
 * @param {AbortSignal} signal
 */
async function findOpaque(stream, partition, end, signal) {
  /** @param {bigint} start */
  async function hasAnyFrom(start) {
    const range = { from: stringify({ [partition]: start }), to: stringify({ [partition]: end }) };
    /** @type {Stats} */
    const stats = await call(streamPath(stream, "stats", range), { signal });
    if (stats.record_lag === 0) return stats.opaque > 0;
    throw new ApiError(503, { message: "weir has not counted these records yet" });
  }
  let [low, high] = [BigInt(stream.start[partition]), end];
  if (low >= high || !(await hasAnyFrom(low))) return undefined;
  while (high - low > 1n) {
    const middle = (low + high) / 2n;
    if (await hasAnyFrom(middle)) low = middle;
    else high = middle;
  }
  return low;
}

/** @param {Stats} stats */
function partitionOptions({ partitions }) {
  return Object.entries(partitions).map(([value, { opaque }]) =>
    h(
      "option",
      { value },
      `Partition ${value}`,
      opaque > 0 && ` (${counted(opaque, "non-event")})`,
    ),
  );
}

/**
 * The log's and the archive's offsets together.
 * @param {Stream} stream
 * @param {string} partition
 */
function keptOffsets({ start, end, archive }, partition) {
  const archived = archive?.start?.[partition] ?? start[partition];
  const oldest = archived < start[partition] ? archived : start[partition];
  return [BigInt(oldest), BigInt(end[partition]) - 1n];
}

/** @param {Context} context */
export function recordsView({ stream: opened, params, remember, signal }) {
  const body = div("stack");
  const given = params.get("offset") ?? "";
  /** @type {Spot} */
  let spot = {
    partition: params.get("partition") ?? "",
    offset: /^\d+$/.test(given) ? BigInt(given) : undefined,
  };
  /** @type {bigint | undefined} */
  let searchBefore;

  /** @param {Spot} next */
  function keep(next) {
    spot = next;
    const kept = new URLSearchParams({ partition: spot.partition });
    if (spot.offset !== undefined) kept.set("offset", String(spot.offset));
    remember(kept, true);
  }

  /** @param {Spot} next */
  function go(next) {
    keep(next);
    reload();
  }

  /**
   * @param {Stats} stats
   * @param {string} partition
   */
  function picker(stats, partition) {
    const onchange = () => go({ partition: select.value });
    /** @type {HTMLSelectElement} */
    const select = h("select", { "aria-label": "Partition", onchange }, ...partitionOptions(stats));
    select.value = partition;
    const offset = h("input", {
      "aria-label": "Offset",
      placeholder: "Offset",
      inputmode: "numeric",
      pattern: "[0-9]*",
      value: spot.offset?.toString(),
    });
    /** @param {SubmitEvent} event */
    function onsubmit(event) {
      event.preventDefault();
      go({ partition, offset: offset.value ? BigInt(offset.value) : undefined });
    }
    return h("form", { class: "row wrap", onsubmit }, select, offset, h("button", {}, "Go"));
  }

  /** @param {AbortSignal} current */
  async function load(current) {
    const stream = await refreshed(opened, current);
    /** @type {Stats} */
    const stats = await call(streamPath(stream, "stats"), { signal: current });
    const used = Object.keys(stream.end).find((each) => stream.end[each] > 0);
    const partition = spot.partition || (used ?? "0");
    if (!Object.hasOwn(stream.end, partition)) {
      return [picker(stats, "0"), empty(`There is no partition ${partition}`, "Pick another.")];
    }
    let outcome = "";
    if (searchBefore !== undefined) {
      const offset = await findOpaque(stream, partition, searchBefore, current);
      searchBefore = undefined;
      if (offset === undefined)
        outcome = " All earlier records in this partition's log are events.";
      else keep({ partition, offset });
    }

    const [oldest, newest] = keptOffsets(stream, partition);
    const top = spot.offset ?? newest;
    if (newest < oldest) {
      return [picker(stats, partition), empty("This partition is empty", "Pick another.")];
    }
    const kept = `The partition keeps offsets ${oldest} to ${newest}.`;
    // An archive that is away may have any older offset.
    const floor = stream.archive?.error ? 0n : oldest;
    if (top < floor || top > newest) {
      return [picker(stats, partition), empty(`There is no offset ${top}`, kept)];
    }
    const places = [];
    for (let offset = top; offset >= floor && offset > top - PAGE; offset--) {
      places.push({ partition: Number(partition), offset });
    }
    // An unreadable batch, or an archive that is away, spoils only its own rows.
    const records = await Promise.all(
      places.map((place) =>
        fetchRecord(stream, place, current).catch((error) => {
          if (error instanceof ApiError) return error;
          throw error;
        }),
      ),
    );
    const rows = places.map((place, at) =>
      rowOf(stream, place, records[at], place.offset === spot.offset),
    );

    const bottom = places[places.length - 1].offset;
    const newer = top + PAGE < newest ? top + PAGE : undefined;
    function search() {
      searchBefore = spot.offset ?? newest + 1n;
      reload();
    }
    const older = () => go({ partition, offset: bottom - 1n });
    const paging = div(
      "row wrap",
      button({ onclick: search }, "Previous non-event"),
      button({ onclick: () => go({ partition, offset: newer }) }, newer ? "Newer" : "Newest"),
      button({ disabled: bottom === floor, onclick: older }, "Older"),
    );
    const extent = `${counted(places.length, "offset")}, from ${top} down to ${bottom}. ${kept}`;
    return [
      div("row spread wrap", picker(stats, partition), paging),
      h("p", { class: "note", role: "status" }, extent, outcome),
      h("ul", { class: "card records" }, ...rows),
    ];
  }

  const texts = { waiting: "Reading the records…", failed: "The records cannot be shown" };
  const reload = loadInto(body, signal, texts, load);
  return div("page", h("h1", {}, "Records"), body);
}
