// The Overview: how much a stream holds, where it came from, and what is following it.

import { addressOf } from "./address.js";
import { ApiError, call, indexesOf, refreshed, streamPath } from "./api.js";
import { barList, columnChart } from "./charts.js";
import { div, fill, h } from "./dom.js";
import * as format from "./format.js";
import { adviceOn, empty, failure, loading, messageOf, warning } from "./states.js";
import { Latest, poll } from "./tasks.js";
import { serverNow } from "./time.js";
import { loadTimeline } from "./timeline.js";
import { figures, segments } from "./widgets.js";

const { count, counted, percent, size, SECOND, MINUTE, HOUR, DAY } = format;

const REST = 3 * SECOND;
/** Figures that are older than this are marked. */
const FRESH_FOR = 10 * SECOND;
const MOST_SAMPLES = 40;
const MOST_SOURCES = 6;
const REACHES = new Map([
  ["15m", 15 * MINUTE],
  ["1h", HOUR],
  ["6h", 6 * HOUR],
  ["1d", DAY],
  ["7d", 7 * DAY],
  ["All", null],
]);

/** @typedef {Awaited<ReturnType<typeof loadTimeline>>} Timeline */

/** @param {number} records */
const recordsText = (records) => counted(records, "record");

/**
 * @param {string} title
 * @param {string} classes
 */
function panel(title, classes) {
  const [note, body] = [h("p", { class: "note" }), div("stack")];
  const heading = div("row spread", h("h2", {}, title), note);
  const attributes = { class: `card panel ${classes}`, "aria-label": title };
  return { element: h("section", attributes, heading, body), note, body };
}

/**
 * @param {string} title
 * @param {string} classes
 * @param {Omit<Parameters<typeof columnChart>[0], "title">} options
 */
function chartPanel(title, classes, options) {
  const [frame, chart] = [panel(title, classes), columnChart({ title, ...options })];
  const rest = div("");
  frame.body.append(chart.element, rest);
  return { ...frame, chart, rest };
}

/**
 * Charts a figure of which weir keeps no history, from when the view was opened.
 * @param {string} title
 * @param {(value: number) => string} describe
 */
function gaugePanel(title, describe) {
  const hint = "Since this view was opened";
  const { element, note, chart, rest } = chartPanel(title, "third", {
    describe,
    hint,
    slots: MOST_SAMPLES,
  });
  /** @type {import("./charts.js").Point[]} */
  let samples = [];

  /**
   * @param {number | null} value null if there is nothing to measure
   * @param {Child} details
   */
  function show(value, details) {
    chart.element.hidden = value === null;
    fill(note, value !== null && describe(value));
    fill(rest, details);
    if (value === null) return;
    const at = serverNow();
    samples = [...samples, { at, value, name: `${format.clock(at)} UTC` }].slice(-MOST_SAMPLES);
    chart.show(samples);
  }

  return { element, show };
}

/**
 * @param {Timeline} timeline
 * @param {Stream} stream
 */
function tilesOf({ stats, totals, first, last }, stream) {
  const events = totals.records - totals.opaque;
  // Time from before the log's start would lower the rate.
  const hasExpired = Object.entries(stream.start).some(([at, start]) => {
    return start > 0 && stats.from[at] <= start;
  });
  const oldest = Math.min(Date.parse(stats.first_time ?? ""), last - MINUTE);
  const span = last - (hasExpired && oldest > first ? oldest : first);
  const newest =
    totals.records > 0 && stats.last_time && format.dateTime(stats.last_time).split(" ");
  const mean = totals.records > 0 ? `${size(totals.bytes / totals.records)} a record` : "";
  const others =
    totals.opaque > 0 ? `and ${counted(totals.opaque, "other record")}` : "in this range";
  return figures("tiles", [
    ["Events", count(events), others],
    ["Size", size(totals.bytes), mean],
    ["Mean rate", format.rate(events, span), `over ${format.duration(span)}`],
    ["Newest", newest ? newest[1] : "None", newest ? `${newest[0]}, UTC` : ""],
    ["Partitions", count(stream.partitions), `topic ${stream.topic}`],
  ]);
}

/** @param {Sources | null} answer */
function sourcesOf(answer) {
  if (!answer) {
    return empty("No source field", "Set the stream's source_field to see who sends what.");
  }
  const largest = answer.sources.slice(0, MOST_SOURCES);
  if (largest.length === 0) {
    return empty("No sources", `No event here has ${answer.field}. Try a longer range.`);
  }
  const rows = largest.map(({ source, share }) => ({ name: format.label(source), share }));
  if (answer.sources.length > largest.length || answer.unattributed.records > 0) {
    rows.push({ name: "(all others)", share: rows.reduce((rest, { share }) => rest - share, 1) });
  }
  return barList(rows.map((row) => ({ ...row, figure: percent(row.share) })));
}

/**
 * @param {Index[]} indexes
 * @param {Stream} stream
 */
function indexLagsOf(indexes, stream) {
  if (indexes.length === 0) {
    const link = h(
      "a",
      { class: "button", href: addressOf(stream.name, "fields") },
      "Pick a field",
    );
    return empty("No indexes", "An index speeds up queries and filtered replays.", link);
  }
  const { start, end } = stream;
  const kept = Object.keys(end).reduce((sum, at) => sum + Number(end[at]) - Number(start[at]), 0);
  return barList(
    indexes.map(({ field, transformerFunction, record_lag: lag }) => ({
      name: transformerFunction?.replaceAll("$field", () => field) ?? field,
      share: lag === null ? 0 : Math.max(1 - lag / Math.max(kept, 1), 0),
      figure: lag === null ? "away" : lag > 0 ? `${count(lag)} behind` : "up to date",
    })),
  );
}

/** @param {Stream["archive"]} archive */
function archiveOf(archive) {
  if (!archive) return empty("No archive", "Start weir with --archive to keep what expires.");
  if (archive.error) return warning(`${messageOf(archive.error)} See weir's log.`);
  return figures("", [
    ["Table", archive.table],
    ["Size", size(archive.bytes ?? 0)],
    ["Files", count(archive.files ?? 0)],
  ]);
}

/** @param {Context} context */
export function overviewView({ stream, params, remember, signal }) {
  const events = chartPanel("Events over time", "half", { describe: (n) => counted(n, "event") });
  const bytes = chartPanel("Bytes over time", "half second", { describe: size, scale: size });
  const balance = chartPanel("Partition balance", "half", { describe: recordsText });
  const sources = panel("Sources", "half");
  const clients = gaugePanel("Connected clients", (number) => counted(number, "client"));
  const indexLag = gaugePanel("Index lag", recordsText);
  const archiveLag = gaugePanel("Archive lag", recordsText);
  const [tiles, notice, asOf] = [div("whole"), div("stack tight"), h("p", { class: "note" })];
  const panels = [events, bytes, balance, sources, clients, indexLag, archiveLag];
  const grid = div("panels", tiles, ...panels.map(({ element }) => element));
  const watching = new Latest(signal);
  let loadedAt = 0;

  /** @param {Timeline} timeline */
  function showTotals({ stats, interval, points }) {
    const opaque = points("opaque");
    events.chart.show(
      points("records").map((point, at) => ({ ...point, value: point.value - opaque[at].value })),
    );
    bytes.chart.show(points("bytes"));
    for (const { note } of [events, bytes]) fill(note, `per ${format.duration(interval)}, UTC`);

    const partitions = Object.entries(stats.partitions).map(([tick, { records: value }], at) => ({
      at,
      tick,
      value,
      name: `Partition ${tick}`,
    }));
    const fullest = Math.max(...partitions.map(({ value }) => value));
    const skew = (fullest * partitions.length) / stats.records;
    balance.chart.show(partitions);
    const isComparable = stats.records > 0 && partitions.length > 1;
    fill(balance.note, isComparable && `the fullest has ${count(skew)}× the mean`);
  }

  /**
   * @param {number | null} reach
   * @param {AbortSignal} current
   */
  async function load(reach, current) {
    const timeline = await loadTimeline(stream, reach, current);
    /** @type {[Stream, Index[], Sources | null]} */
    const [now, indexes, shares] = await Promise.all([
      refreshed(stream, current),
      indexesOf(stream, current),
      call(streamPath(stream, "sources", timeline.range), { signal: current }).catch((error) => {
        if (error instanceof ApiError && error.status === 422) return null;
        throw error;
      }),
    ]);
    current.throwIfAborted();
    const { records } = timeline.totals;
    const lag = timeline.stats.record_lag;
    const strays = timeline.stats.records - records;
    fill(tiles, tilesOf(timeline, now));
    showTotals(timeline);
    fill(sources.note, shares && `by ${shares.field}`);
    fill(sources.body, sourcesOf(shares));
    clients.show(now.clients, h("p", { class: "note" }, "Open /v2 responses on this replica."));
    const lags = indexes.flatMap((index) => index.record_lag ?? []);
    indexLag.show(lags.length > 0 ? Math.max(...lags) : null, indexLagsOf(indexes, now));
    const { archive } = now;
    archiveLag.show(archive?.error ? null : (archive?.record_lag ?? null), archiveOf(archive));

    const advice = reach ? "Choose a longer one." : "Publish some, and the charts will follow.";
    fill(
      notice,
      lag > 0 && warning(`weir has ${recordsText(lag)} left to count. The figures will catch up.`),
      lag === 0 && records === 0 && warning(`There are no events in this range. ${advice}`),
      strays > 0 &&
        warning(
          `${recordsText(strays)} written in this range, but stamped outside it, ` +
            "count only in Partition balance and Sources.",
        ),
    );
    loadedAt = serverNow();
    const since = reach ? `since ${format.utc(timeline.first)}` : "without the archive";
    const compacted = " Any that compaction has removed still count.";
    fill(asOf, `The log's records ${since}, as of ${format.utc(loadedAt)}.`, compacted);
    grid.classList.remove("stale");
    grid.hidden = false;
  }

  /** @param {string} cause */
  function markStale(cause) {
    grid.classList.add("stale");
    fill(notice, warning(`These figures are from ${format.utc(loadedAt)}. ${cause}`));
  }

  function checkAge() {
    const isOld = !grid.hidden && serverNow() - loadedAt > FRESH_FOR;
    if (isOld && !grid.classList.contains("stale")) {
      markStale("Newer ones have not come yet.");
    }
  }

  /** @param {string} range */
  function watch(range) {
    const current = watching.start();
    grid.hidden = true;
    fill(asOf);
    fill(notice, loading("Adding up the stream…"));
    poll(
      REST,
      current,
      () => load(REACHES.get(range) ?? null, current),
      (error) => {
        if (!grid.hidden) return markStale(`${messageOf(error)} ${adviceOn(error)}`);
        const retry = () => watch(range);
        fill(notice, failure("No figures", error, retry));
      },
    );
  }

  /** @param {string} range */
  function choose(range) {
    remember(new URLSearchParams({ range }), true);
    watch(range);
  }

  const ranges = [...REACHES.keys()];
  const range = ranges.find((each) => each === params.get("range")) ?? "All";
  watch(range);
  const ageing = setInterval(checkAge, SECOND);
  signal.addEventListener("abort", () => clearInterval(ageing));
  const heading = div(
    "row spread wrap",
    div("", h("h1", {}, "Overview"), asOf),
    segments("Range", ranges, range, choose),
  );
  return div("page", heading, notice, grid);
}
