// The stream's records over time, where a column leads to its events.

import { columnChart } from "./charts.js";
import { h } from "./dom.js";
import { counted, dateTime, SECOND } from "./format.js";
import { poll } from "./tasks.js";
import { serverNow } from "./time.js";
import { loadTimeline } from "./timeline.js";

const REST = 10 * SECOND;

/**
 * @param {Context} context
 * @param {(change: Partial<StreamRequest>) => void} onPick
 */
export function historyStrip({ stream, signal }, onPick) {
  let interval = 0;
  const chart = columnChart({
    title: "History of the stream",
    hint: "The whole log, in UTC. Pick a column to jump.",
    describe: (records) => counted(records, "record"),
    onPick: ({ at }) => {
      const until = at + interval < serverNow() ? dateTime(at + interval) : "now";
      onPick({ since: dateTime(at), until });
    },
  });
  const element = h("div", { class: "history" }, chart.element);
  async function load() {
    const timeline = await loadTimeline(stream, null, signal);
    interval = timeline.interval;
    element.hidden = timeline.totals.records === 0;
    chart.show(timeline.points("records"));
    const lag = timeline.stats.record_lag;
    chart.caveat(lag > 0 ? `${counted(lag, "record")} not counted yet.` : "");
  }
  // The list has its own way of saying that weir is away.
  poll(REST, signal, load, () => (element.hidden = true));
  return element;
}
