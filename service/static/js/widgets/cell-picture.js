// Numbers as coloured cells in rows, with a cursor that the pointer and the keys both move.

import { fill, h, keys } from "../core/dom.js";

const MOST_RINGS = 64;
const HEIGHT = 320;
const LARGEST_CELL = 36;
const LEAST_CELL = 10;
const USUAL_WIDTH = 800;

export class CellPicture {
  #cursor = h("i.cursor", { hidden: true });
  #layers = h("div.layers");
  #cell = 0;
  #anchor = null;
  #count;
  #columns;
  #rows;
  #actions;

  /** `actions` has `point(cell)`, `pick(cell)` and `zoom(from, to)`. */
  constructor(numbers, columns, scale, actions) {
    this.#count = numbers.length;
    this.#columns = columns;
    this.#rows = Math.ceil(numbers.length / columns);
    this.#actions = actions;
    const move = (down, right) => () => this.#point(this.#near(down, right));
    const cellHeight = Math.max(LEAST_CELL, Math.min(LARGEST_CELL, USUAL_WIDTH / columns));
    this.element = h(
      "div.heatmap",
      {
        id: "heatmap",
        role: "application",
        tabindex: 0,
        "aria-label": "Heat map. Arrow keys move, Enter shows the values, plus zooms in.",
        style: {
          maxWidth: `${columns * LARGEST_CELL}px`,
          height: `${Math.min(HEIGHT, this.#rows * cellHeight)}px`,
        },
        onpointerdown: (event) => this.#press(event),
        onpointermove: (event) => this.#point(this.#cellUnder(event)),
        onpointerup: () => this.#release(),
        onpointercancel: () => (this.#anchor = null),
        onkeydown: keys({
          ArrowLeft: move(0, -1),
          ArrowRight: move(0, 1),
          ArrowUp: move(-1, 0),
          ArrowDown: move(1, 0),
          PageUp: move(-10, 0),
          PageDown: move(10, 0),
          Home: move(0, -columns),
          End: move(0, columns),
          Enter: () => actions.pick(this.#cell),
          "+": () => this.#zoomAroundCursor(),
        }),
      },
      this.#layers,
      this.#cursor,
    );
    this.paint(numbers, scale);
  }

  paint(numbers, scale) {
    const canvas = h("canvas", { width: this.#columns, height: this.#rows });
    const image = new ImageData(this.#columns, this.#rows);
    numbers.forEach((number, cell) => image.data.set(scale.color(number), 4 * cell));
    canvas.getContext("2d").putImageData(image, 0, 0);
    const marked = [...numbers.keys()].filter((cell) => !Number.isFinite(numbers[cell]));
    const ring = (cell) => h("i.ring", { style: this.#boxOf(cell, cell) });
    fill(this.#layers, canvas, marked.length <= MOST_RINGS && marked.map(ring));
  }

  #placeOf(cell) {
    return [Math.floor(cell / this.#columns), cell % this.#columns];
  }

  #cellAt(row, column) {
    const within = (place, count) => Math.max(0, Math.min(Math.floor(place), count - 1));
    const cell = within(row, this.#rows) * this.#columns + within(column, this.#columns);
    return Math.min(cell, this.#count - 1);
  }

  #near(down, right) {
    const [row, column] = this.#placeOf(this.#cell);
    return this.#cellAt(row + down, column + right);
  }

  #cellUnder({ clientX, clientY }) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    const [down, right] = [(clientY - top) / height, (clientX - left) / width];
    return this.#cellAt(down * this.#rows, right * this.#columns);
  }

  #boxOf(from, to) {
    const [a, b] = [this.#placeOf(from), this.#placeOf(to)];
    const span = (at, count) =>
      [Math.min(a[at], b[at]), Math.abs(a[at] - b[at]) + 1].map((n) => `${(100 * n) / count}%`);
    const [[top, height], [left, width]] = [span(0, this.#rows), span(1, this.#columns)];
    return { top, height, left, width };
  }

  #point(cell) {
    this.#cell = cell;
    this.#cursor.hidden = false;
    Object.assign(this.#cursor.style, this.#boxOf(this.#anchor ?? cell, cell));
    this.#actions.point(cell);
  }

  #press(event) {
    if (event.button !== 0) return;
    this.element.setPointerCapture(event.pointerId);
    this.#anchor = this.#cellUnder(event);
    this.#point(this.#anchor);
  }

  #release() {
    const anchor = this.#anchor;
    this.#anchor = null;
    if (anchor === this.#cell) this.#actions.pick(anchor);
    else if (anchor !== null) this.#actions.zoom(anchor, this.#cell);
  }

  #zoomAroundCursor() {
    const [down, right] = [this.#rows >> 2, this.#columns >> 2];
    this.#actions.zoom(this.#near(-down, -right), this.#near(down, right));
  }
}
