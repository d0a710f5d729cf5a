// A picture of a plane. A large one is sampled by a strided slice, so little of it is sent.

import { fill, h } from "../core/dom.js";
import { digitsToTellApart, formatCount, formatNumber, formatShape } from "../core/format.js";
import { amend } from "../core/route.js";
import { NON_FINITE_COLORS, colorScale, cssColor } from "../data/color-scale.js";
import { formatElement, magnitude } from "../data/elements.js";
import { positionsOf } from "../data/plane.js";
import { narrowed } from "../data/slices.js";
import { CellPicture } from "./cell-picture.js";
import { coverage } from "./coverage.js";

const MOST_SAMPLES = { 1: [16_384], 2: [160, 384] };

/**
 * `counted` resolves to the statistics of the plane's slice. `onPick` gets the position, along
 * each of the plane's axes, of a value that was chosen.
 */
export async function heatmap(plane, counted, signal, onPick) {
  const limits = MOST_SAMPLES[plane.axes.length];
  const strides = plane.axes.map((axis, at) => Math.ceil(axis.count / limits[at]));
  const isSample = strides.some((stride) => stride > 1);
  const parts = plane.axes.map((axis, at) => narrowed(axis, 0, axis.count, strides[at]));
  const values = await plane.read(parts, signal);
  const numbers = Float64Array.from(values, magnitude);
  const scale = colorScale(numbers);
  const columns = parts[1]?.count ?? foldedWidth(values.length);
  const positions = (cell) => positionsOf(parts, cell).map((place, at) => place * strides[at]);
  // The cells that show a NaN or Inf which lies between the samples.
  const marked = new Map();
  const readout = h(
    "p.readout",
    { "aria-live": "polite" },
    "Drag to zoom. Click to see the values.",
  );

  const picture = new CellPicture(numbers, columns, scale, {
    point(cell) {
      const mark = marked.get(cell);
      const index = mark ? formatShape(mark.index) : plane.indexOf(parts, cell);
      fill(readout, `${index} = ${mark?.value ?? formatElement(values[cell], plane.variable)}`);
    },
    pick: (cell) => onPick(marked.get(cell)?.positions ?? positions(cell)),
    zoom(from, to) {
      const [a, b] = [positions(from), positions(to)];
      const between = (axis, at) =>
        narrowed(axis, Math.min(a[at], b[at]), Math.abs(a[at] - b[at]) + strides[at]);
      amend({ slice: plane.sliceWith(plane.axes.map(between)) });
    },
  });
  const colors = h("ul.legend", { "aria-label": "Colours" }, legend(scale, numbers, isSample));

  function mark(found) {
    for (const { index, value } of found) {
      const positions = plane.positionsAt(index);
      const cell = positions.reduce(
        (before, place, at) => before * parts[at].count + Math.floor(place / strides[at]),
        0,
      );
      if (!Number.isFinite(numbers[cell])) continue;
      numbers[cell] = Number(value);
      marked.set(cell, { index, value, positions });
    }
    picture.paint(numbers, scale);
    fill(colors, legend(scale, numbers, isSample));
  }

  return [
    coverage(plane, values.length, counted, signal, mark),
    picture.element,
    h("div.row.spread", colors, h("small.muted", caption(plane, strides, columns))),
    readout,
  ];
}

/** A vector is wrapped into rows, whose length is a power of two. */
function foldedWidth(count) {
  return Math.min(count, Math.max(32, 2 ** Math.ceil(Math.log2(count * 4) / 2)));
}

function legend({ low, high, color, clipsLow, clipsHigh }, numbers, isSample) {
  const stops = [low, low / 2 + high / 2, high].map((value) => cssColor(color(value)));
  const digits = digitsToTellApart([low, low / 2 + high / 2, high], 3);
  const ramp = h(
    "li",
    `${clipsLow ? "≤ " : ""}${formatNumber(low, digits)}`,
    h("i.ramp", { style: { backgroundImage: `linear-gradient(to right, ${stops})` } }),
    `${clipsHigh ? "≥ " : ""}${formatNumber(high, digits)}`,
  );
  const key = ([special, rgb]) => {
    const count = numbers.filter((number) => Object.is(number, special)).length;
    const swatch = h("i", { style: { background: cssColor(rgb) } });
    return (
      count > 0 && h("li", swatch, String(special), !isSample && h("small", formatCount(count)))
    );
  };
  return [numbers.some(Number.isFinite) && ramp, [...NON_FINITE_COLORS].map(key)];
}

function caption({ shown, variable }, strides, columns) {
  const [first, second] = shown.map((axis, at) => {
    const sample = strides[at] > 1 ? `, 1 in ${formatCount(strides[at])}` : "";
    return `axis ${axis}${sample}`;
  });
  return [
    second ? `Down: ${first}. Across: ${second}.` : `Along ${first}, in rows of ${columns}.`,
    variable.kind === "complex" && " Magnitudes.",
    strides.some((stride) => stride > 1) && " Zoom in to see what lies between.",
  ];
}
