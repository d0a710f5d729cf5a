// The part of a slice that fits a screen: its two longest axes, at the first index of the others.

import { get } from "../core/api.js";
import { fixedAt, formatSlice, indexAt } from "./slices.js";

export class Plane {
  constructor(uri, variable, axes) {
    this.uri = uri;
    this.variable = variable;
    const free = [...axes.keys()].filter((at) => !axes[at].fixed);
    free.sort((a, b) => axes[b].count - axes[a].count || b - a);
    /** Which of the variable's axes are shown: none, one, or rows and columns. */
    this.shown = free.slice(0, 2).sort((a, b) => a - b);
    this.all = axes.map((axis, at) => (this.shown.includes(at) ? axis : fixedAt(axis.start)));
    this.axes = this.shown.map((at) => axes[at]);
  }

  /** The slice that has `parts` in place of the axes that are shown. */
  sliceWith(parts) {
    return formatSlice(this.all.map((axis, at) => parts[this.shown.indexOf(at)] ?? axis));
  }

  /** The values of `parts`, as one list in C order. */
  async read(parts, signal) {
    const query = { uri: this.uri, name: this.variable.name, slice: this.sliceWith(parts) };
    const { values } = await get("tensor", { ...query, format: "json" }, signal);
    return [values].flat(parts.length);
  }

  /** The variable's own index of the `at`th value that `read(parts)` gave. */
  indexOf(parts, at) {
    const fixed = positionsOf(parts, at).map((place, axis) => fixedAt(indexAt(parts[axis], place)));
    return `[${this.sliceWith(fixed).replaceAll(",", ", ")}]`;
  }
}

/** Where the `at`th value lies along each of `parts`. */
export function positionsOf(parts, at) {
  if (parts.length < 2) return parts.map(() => at);
  return [Math.floor(at / parts[1].count), at % parts[1].count];
}

/** Whether values of this dtype have a size that can be drawn. Complex ones have a magnitude. */
export function isNumeric(dtype) {
  return /^(bool|b?float|q?u?int|complex|[it]?q\d|[a-z]+fp\d)/.test(dtype);
}
