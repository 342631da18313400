// The Overview: how much a stream holds, where it came from, and what is following it.

import { ApiError, call, indexesOf, refreshed, streamPath } from "./api.js";
import { barList, columnChart } from "./charts.js";
import { div, fill, h } from "./dom.js";
import * as format from "./format.js";
import { adviceOn, empty, failure, loading, messageOf, warning } from "./states.js";
import { Latest, poll } from "./tasks.js";
import { loadTimeline } from "./timeline.js";
import { addressOf, figures, segments } from "./widgets.js";

const { count, counted, percent, size, SECOND, MINUTE, HOUR, DAY } = format;

const REST = 3 * SECOND;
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
    const at = Date.now();
    samples = [...samples, { at, value, name: `${format.clock(at)} UTC` }].slice(-MOST_SAMPLES);
    chart.show(samples);
  }

  return { element, show };
}

/**
 * @param {Timeline} timeline
 * @param {Stream} stream
 */
function tilesOf({ stats, span }, stream) {
  const events = stats.records - stats.opaque;
  const perSecond = (events * SECOND) / span;
  const rate =
    perSecond >= 1 ? `${count(perSecond)}/s` : `${count(Math.round(perSecond * 3600))}/h`;
  const newest = stats.last_time && format.dateTime(stats.last_time).split(" ");
  const mean = stats.records > 0 ? `${size(stats.bytes / stats.records)} a record` : "";
  const others =
    stats.opaque > 0 ? `and ${counted(stats.opaque, "other record")}` : "in this range";
  return figures("tiles", [
    ["Events", count(events), others],
    ["Size", size(stats.bytes), mean],
    ["Mean rate", rate, `over ${format.duration(span)}`],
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
  if ("error" in archive) return warning(`${messageOf(archive.error)} See weir's log.`);
  return figures("", [
    ["Table", archive.table],
    ["Size", size(archive.bytes)],
    ["Files", count(archive.files)],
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
  const [tiles, notice] = [div("whole"), div("")];
  const panels = [events, bytes, balance, sources, clients, indexLag, archiveLag];
  const grid = div("panels", tiles, ...panels.map(({ element }) => element));
  const watching = new Latest(signal);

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
    const { records, record_lag: lag } = timeline.stats;
    fill(tiles, tilesOf(timeline, now));
    showTotals(timeline);
    fill(sources.note, shares && `by ${shares.field}`);
    fill(sources.body, sourcesOf(shares));
    clients.show(now.clients, h("p", { class: "note" }, "Open /v2 responses on this replica."));
    const lags = indexes.map((index) => index.record_lag ?? 0);
    indexLag.show(lags.length > 0 ? Math.max(...lags) : null, indexLagsOf(indexes, now));
    const { archive } = now;
    archiveLag.show(archive && "table" in archive ? archive.record_lag : null, archiveOf(archive));

    const advice = reach ? "Choose a longer one." : "Publish some, and the charts will follow.";
    fill(
      notice,
      lag > 0 && warning(`weir has ${recordsText(lag)} left to count. The figures will catch up.`),
      lag === 0 && records === 0 && warning(`There are no events in this range. ${advice}`),
    );
    grid.hidden = false;
  }

  /** @param {string} range */
  function choose(range) {
    const current = watching.start();
    remember(new URLSearchParams({ range }));
    poll(
      REST,
      current,
      () => load(REACHES.get(range) ?? null, current),
      (error) => {
        const stale = `These figures are out of date: ${messageOf(error)} ${adviceOn(error)}`;
        const retry = () => choose(range);
        fill(notice, grid.hidden ? failure("No figures", error, retry) : warning(stale));
      },
    );
  }

  const ranges = [...REACHES.keys()];
  const range = ranges.find((each) => each === params.get("range")) ?? "All";
  grid.hidden = true;
  fill(notice, loading("Adding up the stream…"));
  choose(range);
  const heading = div(
    "row spread wrap",
    h("h1", {}, "Overview"),
    segments("Range", ranges, range, choose),
  );
  return div("page", heading, notice, grid);
}
