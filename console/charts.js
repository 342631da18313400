// Charts. Shapes are SVG that stretches, and text is HTML, so that it stays sharp at any width.

import { div, fill, h, span, svg } from "./dom.js";
import { compact } from "./format.js";

/** @typedef {{at: number, value: number, name: string, tick?: string}} Point */

const HEIGHT = 100;
const TICKS = 4;
const FEWEST_SLOTS = 12;
const COLOURS = 5;

/**
 * The top of a scale, such that its half is a round number too.
 * @param {number} greatest
 */
function ceilingOf(greatest) {
  if (greatest <= 10) return Math.max(Math.ceil(greatest / 2) * 2, 2);
  const unit = 10 ** Math.floor(Math.log10(greatest));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((each) => each * unit >= greatest) ?? 10);
}

/**
 * Columns that can be read with the pointer or the arrow keys.
 * @param {object} options
 * @param {string} options.title
 * @param {(value: number) => string} options.describe
 * @param {(value: number) => string} [options.scale] labels the vertical axis
 * @param {string} [options.hint]
 * @param {number} [options.slots] room for this many columns, of which the last are the points
 * @param {(point: Point) => void} [options.onPick]
 */
export function columnChart({ title, describe, scale = compact, hint = "", slots = 0, onPick }) {
  /** @type {Point[]} */
  let points = [];
  /** @type {SVGRectElement[]} */
  let columns = [];
  let [active, width, indent] = [-1, 1, 0];
  const shapes = svg("svg", { preserveAspectRatio: "none", "aria-hidden": "true" });
  let resting = hint;
  const caption = h("p", { class: "note readout" }, resting);
  const [axis, ticks] = [div("axis"), div("ticks")];
  const plot = h(
    "div",
    {
      class: onPick ? "plot pickable" : "plot",
      role: "slider",
      "aria-label": title,
      tabindex: 0,
      onpointermove: aim,
      onpointerdown: aim,
      onpointerleave: () => point(-1),
      onfocus: () => active < 0 && point(points.length - 1),
      onblur: () => point(-1),
      onclick: (/** @type {PointerEvent} */ event) => {
        aim(event);
        pick();
      },
      onkeydown,
    },
    shapes,
  );

  function pick() {
    if (points[active]) onPick?.(points[active]);
  }

  /** @param {number} index */
  function point(index) {
    columns[active]?.classList.remove("active");
    active = index;
    columns[active]?.classList.add("active");
    const pointed = points[active];
    const reading = pointed && `${pointed.name}: ${describe(pointed.value)}`;
    fill(caption, reading ? h("strong", {}, reading) : resting);
    plot.ariaValueNow = String(Math.max(active, 0));
    plot.ariaValueText = reading ?? null;
  }

  /** @param {PointerEvent} event */
  function aim({ clientX }) {
    const box = plot.getBoundingClientRect();
    point(Math.floor(((clientX - box.left) / box.width) * width - indent));
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter") return pick();
    const last = points.length - 1;
    const wanted = { ArrowLeft: active - 1, ArrowRight: active + 1, Home: 0, End: last }[event.key];
    if (wanted === undefined) return;
    event.preventDefault();
    point(Math.min(Math.max(wanted, 0), last));
  }

  /** @param {Point[]} shown */
  function show(shown) {
    points = shown;
    width = Math.max(points.length, slots, FEWEST_SLOTS);
    indent = (width - points.length) / (slots ? 1 : 2);
    const ceiling = ceilingOf(Math.max(0, ...points.map(({ value }) => value)));
    columns = points.map(({ value }, index) => {
      const height = Math.max((value / ceiling) * HEIGHT, value > 0 ? 2 : 1);
      const box = { x: indent + index + 0.12, width: 0.76, y: HEIGHT - height, height };
      return svg("rect", { ...box, class: value > 0 ? "column" : "column nothing" });
    });
    shapes.setAttribute("viewBox", `0 0 ${width} ${HEIGHT}`);
    plot.ariaValueMax = String(points.length - 1);
    fill(shapes, ...columns);
    fill(axis, ...[ceiling, ceiling / 2, 0].map((value) => span("", scale(value))));

    const stride = points.length <= FEWEST_SLOTS ? 1 : Math.ceil(width / TICKS);
    const labels = points.flatMap(({ tick }, index) => {
      if (!tick || index % stride !== Math.floor(stride / 2)) return [];
      const label = span("", tick);
      label.style.left = `${((indent + index + 0.5) / width) * 100}%`;
      return label;
    });
    fill(ticks, ...labels);
    point(active);
  }

  /** @param {string} text goes before the hint */
  function caveat(text) {
    resting = `${text} ${hint}`.trim();
    point(active);
  }

  return { element: div("chart", caption, axis, plot, ticks), show, caveat };
}

/**
 * A bar of shares that follow one another, each in a colour of its own.
 * @param {number[]} shares
 */
export function meter(...shares) {
  let x = 0;
  const parts = shares.map((share, index) => {
    const box = { x: `${x * 100}%`, width: `${share * 100}%`, height: "100%" };
    x += share;
    return svg("rect", { ...box, class: `series-${index % COLOURS}` });
  });
  return svg("svg", { class: "meter", "aria-hidden": "true" }, ...parts);
}

/** @param {{name: Child, share: number, figure: string}[]} rows */
export function barList(rows) {
  const items = rows.map(({ name, share, figure }) =>
    h("li", {}, h("bdi", { class: "mono" }, name), meter(share), span("note", figure)),
  );
  return h("ul", { class: "bars" }, ...items);
}
