// A measure over the steps of a run.

import { fill, h, keys, onResize, svg } from "../core/dom.js";
import { arrowsAmong } from "../core/focus.js";
import { formatCount } from "../core/format.js";

const HEIGHT = 270;
const MARGIN = { top: 58, right: 28, bottom: 28, left: 72 };
const MOST_DOTS = 400;
const MOST_LINEAR_RATIO = 50;
const MARK_LINE = 15;
const OFF_SCALE = 20;

/**
 * A point is `{x, y, text, href, tone}`. One whose y is not finite lies above the scale, and breaks
 * the line. A mark is `{x, text, tone}`. The axis spans `xs`, so that the plots of a run line up.
 */
export function linePlot({ label, points, marks, xs, formatY, wholeY, mayBeLog }, signal) {
  // With its height from the start it is drawn once, and moves nothing below it.
  const style = { height: `${HEIGHT}px` };
  const frame = h("div.plot", { style, onkeydown: keys(arrowsAmong(() => frame, "a")) });
  const readout = h("p.readout", "Point at a checkpoint to read it, or click to open it.");
  const ys = points.map(({ y }) => y).filter(Number.isFinite);
  const [low, high] = extent(ys);
  const isLog = mayBeLog && low > 0 && high / low > MOST_LINEAR_RATIO;

  onResize(frame, signal, () => {
    const [left, right] = [MARGIN.left, frame.clientWidth - MARGIN.right];
    const [top, bottom] = [MARGIN.top, HEIGHT - MARGIN.bottom];
    const across = axis(xs, left, right, (right - left) / 80, true);
    const up = isLog ? logAxis(ys, bottom, top) : axis(ys, bottom, top, 4, wholeY);
    const path = points.map(({ x, y }, at) => {
      if (!Number.isFinite(y)) return "";
      return `${Number.isFinite(points[at - 1]?.y) ? "L" : "M"}${across.place(x)},${up.place(y)}`;
    });
    const gridLine = (tick) => [
      svg("line.grid", { x1: left, x2: right, y1: up.place(tick), y2: up.place(tick) }),
      svg("text.y", { x: left - 10, y: up.place(tick) }, formatY(tick)),
    ];
    const xLabel = (tick) =>
      svg("text.x", { x: across.place(tick), y: HEIGHT - 6 }, formatCount(tick));
    const dot = ({ x, y, text, href, tone }, at) => {
      const tell = () => fill(readout, text);
      const center = {
        cx: across.place(x),
        cy: Number.isFinite(y) ? up.place(y) : top - OFF_SCALE,
      };
      return svg(
        "a",
        { href, tabindex: at ? -1 : 0, "aria-label": text, onpointerenter: tell, onfocus: tell },
        svg("circle.reach", { ...center, r: 12 }),
        svg("circle.dot", { ...center, r: xs.length > MOST_DOTS ? 1 : 4, class: tone }),
      );
    };
    const picture = svg(
      "svg",
      { width: "100%", height: HEIGHT, role: "group", "aria-label": label },
      marks.map((mark, at) => onset(mark, across.place(mark.x), at, frame.clientWidth)),
      ys.length > 0 && up.ticks.map(gridLine),
      ys.length < points.length &&
        svg("text.y.bad", { x: left - 10, y: top - OFF_SCALE }, "not finite"),
      across.ticks.map(xLabel),
      svg("path.line", { d: path.join("") }),
      points.map(dot),
    );
    fill(frame, picture);
  });
  return [h("h3", label, isLog && h("small.muted", " log scale")), frame, readout];
}

/** A mark's text has a line of its own, on whichever side has more room. */
function onset({ text, tone }, x, line, width) {
  const [shift, anchor] = x > width / 2 ? [-6, "end"] : [6, "start"];
  const [top, bottom] = [line * MARK_LINE, HEIGHT - MARGIN.bottom];
  const after = { x, y: top, width: Math.max(0, width - MARGIN.right - x), height: bottom - top };
  return svg(
    "g.mark",
    { class: tone },
    tone === "bad" && svg("rect.after", after),
    svg("line.onset", { x1: x, x2: x, y1: top, y2: bottom }),
    svg("text", { x: x + shift, y: top + 11, "text-anchor": anchor }, text),
  );
}

function extent(values) {
  return [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), values[0] ?? 0));
}

function logAxis(values, from, to) {
  const { place, ticks } = axis(values.map(Math.log10), from, to, 4, true);
  return { place: (value) => place(Math.log10(value)), ticks: ticks.map((x) => Number(`1e${x}`)) };
}

/** Maps `values` onto the pixels `from` to `to`, with about `wanted` ticks at round numbers. */
function axis(values, from, to, wanted, isWhole) {
  const [low, high] = extent(values);
  const span = high - low;
  if (!(span > 0 && span < Infinity)) return { place: () => (from + to) / 2, ticks: [low] };
  const rough = Math.max(span / Math.max(wanted, 2), isWhole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power * 1.4 >= rough) ?? 10);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return {
    place: (value) => from + ((value / step - first) / (last - first)) * (to - from),
    ticks: Array.from({ length: last - first + 1 }, (_, at) => (first + at) * step || 0),
  };
}
