// What a slice selects of one variable, and what can be asked of the service about it.

import { work } from "../core/api.js";
import { formatSlice, parseSlice } from "./slices.js";

export class Selection {
  /** Throws a RangeError if `text` does not fit the variable. */
  constructor(opened, variable, text) {
    this.variable = variable;
    this.opened = opened;
    this.axes = parseSlice(text, variable.shape);
    this.size = sizeOf(this.axes);
    this.isWhole = this.axes.every(({ count }, at) => count === Number(variable.shape[at]));
    /** As it was typed, or empty if it takes every value, in whatever order. */
    this.text = this.isWhole ? "" : text.trim().replace(/^\[(.*)\]$/s, "$1");
    /** The parameters that name it in a request. */
    this.query = {
      ...opened,
      name: variable.name,
      slice: text.trim() ? formatSlice(this.axes) : null,
    };
  }

  /** About how much reading it may fetch, since the gaps within a row are fetched too. */
  get nbytes() {
    const { shape, nbytes } = this.variable;
    const outer = this.axes.slice(
      0,
      this.axes.findIndex(({ count }) => count > 1) + 1 || undefined,
    );
    return outer.reduce(
      (part, { count }, at) => (part * count) / Number(shape[at]),
      Number(nbytes),
    );
  }

  /** Resolves to `{found: [{index, value}], next_start}`. */
  findNonFinite(options, signal, onProgress = () => {}) {
    return work("non-finite", { ...this.query, ...options }, signal, onProgress);
  }
}

export const sizeOf = (axes) => axes.reduce((size, { count }) => size * count, 1);
