// A scrolling list that holds elements only for the rows in sight.

import { fill, h, onResize } from "../core/dom.js";

const ROW_HEIGHT = 28;
const SPARE_ROWS = 6;
// Browsers cap the height of an element. Beyond this, a pixel of scrolling covers more.
const MAX_HEIGHT = 8_000_000;

export class VirtualList {
  #content = h("div.rows", { role: "presentation" });
  #count = 0;
  #rows = new Map();
  #element;
  #drawRow;

  /** A row that looks as it did is kept, with its listeners, so those must go by the index. */
  constructor(element, signal, drawRow) {
    this.#element = fill(element, this.#content);
    this.#drawRow = drawRow;
    element.addEventListener("scroll", () => this.draw());
    onResize(element, signal, () => this.draw());
  }

  get rowsInSight() {
    return Math.floor(this.#element.clientHeight / ROW_HEIGHT);
  }

  resize(count) {
    this.#count = count;
    this.#content.style.height = `${Math.min(count * ROW_HEIGHT, MAX_HEIGHT)}px`;
  }

  reveal(index) {
    const top = index * ROW_HEIGHT;
    const least = top + ROW_HEIGHT - this.#element.clientHeight;
    const offset = Math.min(top, Math.max(least, this.#element.scrollTop * this.#speed));
    this.#element.scrollTop = offset / this.#speed;
    this.draw();
  }

  centre(index) {
    const offset = index * ROW_HEIGHT - (this.#element.clientHeight - ROW_HEIGHT) / 2;
    this.#element.scrollTop = offset / this.#speed;
    this.draw();
  }

  isInSight(index) {
    const below = index * ROW_HEIGHT - this.#element.scrollTop * this.#speed;
    return below >= 0 && below < this.#element.clientHeight;
  }

  draw() {
    const { scrollTop } = this.#element;
    const offset = scrollTop * this.#speed;
    const first = Math.floor(offset / ROW_HEIGHT);
    const end = Math.min(this.#count, first + this.rowsInSight + SPARE_ROWS);
    const rows = new Map();
    for (let index = Math.max(0, first - SPARE_ROWS); index < end; index++) {
      const row = this.#drawRow(index);
      row.style.top = `${index * ROW_HEIGHT - offset + scrollTop}px`;
      row.style.height = `${ROW_HEIGHT}px`;
      const before = this.#rows.get(index);
      rows.set(index, row.isEqualNode(before ?? null) ? before : row);
    }
    // A row that left the page between a press and its release would lose the click.
    for (const [index, row] of this.#rows) if (rows.get(index) !== row) row.remove();
    [...rows.values()].forEach((row, at) => {
      if (!row.parentNode) this.#content.insertBefore(row, this.#content.children[at] ?? null);
    });
    this.#rows = rows;
  }

  get #speed() {
    const sight = this.#element.clientHeight;
    return Math.max(1, (this.#count * ROW_HEIGHT - sight) / (MAX_HEIGHT - sight));
  }
}
