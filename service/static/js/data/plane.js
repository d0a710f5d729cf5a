// The part of a slice that fits a screen: its two longest axes, at one index of each of the others.

import { get } from "../core/api.js";
import { formatShape } from "../core/format.js";
import { Problem } from "../core/problems.js";
import { fixedAt, formatSlice, indexAt } from "./slices.js";

export class Plane {
  /** It passes through the element at `index`, by default the slice's first. */
  constructor(slice, index = slice.axes.map(({ start }) => start)) {
    const { axes } = slice;
    this.slice = slice;
    this.variable = slice.variable;
    const free = [...axes.keys()].filter((at) => !axes[at].fixed);
    free.sort((a, b) => axes[b].count - axes[a].count || b - a);
    /** Which of the variable's axes are shown: none, one, or rows and columns. */
    this.shown = free.slice(0, 2).sort((a, b) => a - b);
    this.all = axes.map((axis, at) => (this.shown.includes(at) ? axis : fixedAt(index[at])));
    this.axes = this.shown.map((at) => axes[at]);
  }

  /** The slice that has `parts` in place of the axes that are shown. */
  sliceWith(parts) {
    return formatSlice(this.all.map((axis, at) => parts[this.shown.indexOf(at)] ?? axis));
  }

  /** The values of `parts`, as one list in C order. */
  async read(parts, signal) {
    const query = { ...this.slice.query, slice: this.sliceWith(parts), format: "json" };
    const { values } = await get("tensor", query, signal).catch(explainExcess);
    return [values].flat(parts.length);
  }

  /** The variable's own index of the `at`th value that `read(parts)` gave. */
  indexOf(parts, at) {
    const places = positionsOf(parts, at).map((place, axis) => indexAt(parts[axis], place));
    return formatShape(
      this.all.map(({ start }, axis) => places[this.shown.indexOf(axis)] ?? start),
    );
  }

  /** Where an element of the slice lies along each of the plane's axes, or null if it is off it. */
  positionsAt(index) {
    if (this.all.some((axis, at) => axis.fixed && axis.start !== index[at])) return null;
    return this.shown.map((at) => Math.abs((index[at] - this.all[at].start) / this.all[at].step));
  }
}

/** Where the `at`th value lies along each of `parts`. */
export function positionsOf(parts, at) {
  if (parts.length < 2) return parts.map(() => at);
  return [Math.floor(at / parts[1].count), at % parts[1].count];
}

function explainExcess(error) {
  if (error.status !== 413) throw error;
  const detail = "This is more than the service will send to a page. Set a smaller slice.";
  throw new Problem({ title: "Too much to show", detail });
}
