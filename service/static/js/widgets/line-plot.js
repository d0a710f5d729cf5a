// A measure over the steps of a run.

import { fill, h, keys, onResize, svg } from "../core/dom.js";
import { arrowsAmong } from "../core/focus.js";

const HEIGHT = 260;
const MARGIN = { top: 24, right: 28, bottom: 28, left: 72 };
const MOST_DOTS = 400;

/** A point is `{x, y, text, href, isBad}`. One whose y is not finite breaks the line. */
export function linePlot({ label, points, formatX, formatY, wholeY }, signal) {
  const frame = h("div.plot", { onkeydown: keys(arrowsAmong(() => frame, "a")) });
  const readout = h("p.readout", "Point at a checkpoint to read it, or click to open it.");
  const xs = points.map(({ x }) => x);
  const ys = points.map(({ y }) => y).filter(Number.isFinite);

  onResize(frame, signal, () => {
    const [left, right] = [MARGIN.left, frame.clientWidth - MARGIN.right];
    const [top, bottom] = [MARGIN.top, HEIGHT - MARGIN.bottom];
    const across = axis(xs, left, right, (right - left) / 80, true);
    const up = axis(ys, bottom, top, 4, wholeY);
    const path = points.map(({ x, y }, at) => {
      if (!Number.isFinite(y)) return "";
      return `${Number.isFinite(points[at - 1]?.y) ? "L" : "M"}${across.place(x)},${up.place(y)}`;
    });
    const gridLine = (tick) => [
      svg("line.grid", { x1: left, x2: right, y1: up.place(tick), y2: up.place(tick) }),
      svg("text.y", { x: left - 10, y: up.place(tick) }, formatY(tick)),
    ];
    const xLabel = (tick) => svg("text.x", { x: across.place(tick), y: HEIGHT - 6 }, formatX(tick));
    const dot = ({ x, y, text, href, isBad }, at) => {
      const tell = () => fill(readout, text);
      const center = { cx: across.place(x), cy: Number.isFinite(y) ? up.place(y) : top };
      return svg(
        "a",
        { href, tabindex: at ? -1 : 0, "aria-label": text, onpointerenter: tell, onfocus: tell },
        svg("circle.reach", { ...center, r: 12 }),
        svg("circle.dot", { ...center, r: xs.length > MOST_DOTS ? 1 : 4, class: isBad && "bad" }),
      );
    };
    const firstBad = points.find(({ isBad }) => isBad);
    const picture = svg(
      "svg",
      { width: "100%", height: HEIGHT, role: "group", "aria-label": label },
      firstBad && onset(across.place(firstBad.x), left, right, bottom),
      up.ticks.map(gridLine),
      across.ticks.map(xLabel),
      svg("path.line", { d: path.join("") }),
      points.map(dot),
    );
    fill(frame, picture);
  });
  return [frame, readout];
}

function onset(x, left, right, bottom) {
  const [shift, anchor] = x > (left + right) / 2 ? [-8, "end"] : [8, "start"];
  return [
    svg("rect.after", { x, y: 0, width: Math.max(0, right - x), height: bottom }),
    svg("line.onset", { x1: x, x2: x, y1: 0, y2: bottom }),
    svg("text.bad", { x: x + shift, y: 13, "text-anchor": anchor }, "first NaN or Inf"),
  ];
}

/** Maps `values` onto the pixels `from` to `to`, with about `wanted` ticks at round numbers. */
function axis(values, from, to, wanted, isWhole) {
  const low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
  const high = values.reduce((a, b) => Math.max(a, b), values[0] ?? 0);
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
