// The ARIA tree of a checkpoint's variables. Focus stays on the tree, which names its active row.

import { h, keys } from "../core/dom.js";
import { isVariable } from "../data/outline.js";
import { awaitedCells, rowCells } from "./tree-row.js";
import { VirtualList } from "./virtual-list.js";

export class Tree {
  #outline = null;
  /** The place of the active row. Its number changes as levels above it arrive. */
  #cursor = null;
  #selected = null;
  /** Keys act in turn, each once the rows that it is about have come. */
  #queue = Promise.resolve();
  #isFetching = false;
  #list;
  #onChoose;
  #onError;

  constructor(signal, onChoose, onError) {
    this.#onChoose = onChoose;
    this.#onError = (error) => error.name === "AbortError" || onError(error);
    const atCursor = (action) => () =>
      this.#inTurn(async () => {
        const node = this.#cursor && (await this.#outline.fetch(this.#cursor));
        if (node) await action(node, this.#outline.rowOf(node));
      });
    const moving = (target) => atCursor((_, row) => this.#moveToRow(target(row)));
    this.element = h("div.tree", {
      role: "tree",
      tabindex: 0,
      "aria-label": "Variables",
      onkeydown: keys({
        ArrowDown: moving((row) => row + 1),
        ArrowUp: moving((row) => row - 1),
        PageDown: moving((row) => row + this.#list.rowsInSight),
        PageUp: moving((row) => row - this.#list.rowsInSight),
        Home: moving(() => 0),
        End: moving(() => Infinity),
        ArrowRight: atCursor((node, row) => this.#goIn(node, row)),
        ArrowLeft: atCursor((node) => this.#goOut(node)),
        Enter: atCursor((node) => this.#activate(node)),
        " ": atCursor((node) => this.#activate(node)),
        "+": atCursor((node) => this.#turnAround(node, 1)),
        "-": atCursor((node) => this.#turnAround(node, -1)),
      }),
    });
    this.#list = new VirtualList(this.element, signal, (row) => this.#drawRow(row));
  }

  /** Shows the outline that `load()` resolves to. */
  show(load) {
    this.element.ariaBusy = "true";
    this.#inTurn(async () => {
      this.#outline = await load();
      this.#isFetching = false;
      this.element.ariaBusy = "false";
      const longest = Math.max(5, ...this.#outline.summary.branch.dtypes.map((x) => x.length));
      this.element.parentElement.style.setProperty("--dtype-letters", longest);
      this.#moveToRow(0);
    });
  }

  /** Marks a variable, or none, and brings it into sight. */
  select(name) {
    this.#selected = name;
    this.#inTurn(async () => {
      const node = name !== null && (await this.#outline.reveal(name));
      if (node) this.#moveTo(node);
      else this.#redraw();
    });
  }

  #inTurn(action) {
    this.#queue = this.#queue.then(action).catch(this.#onError);
  }

  #moveToRow(row) {
    const outline = this.#outline;
    this.#moveTo(outline.placeAt(Math.max(0, Math.min(row, outline.rowCount - 1))));
  }

  #moveTo(place) {
    this.#cursor = place;
    this.#redraw(true);
  }

  #redraw(followsCursor = false) {
    const row = this.#cursor && this.#outline.rowOf(this.#cursor);
    this.#list.resize(this.#outline.rowCount);
    if (followsCursor) this.#list.reveal(row ?? 0);
    else this.#list.draw();
    if (this.#cursor) this.element.setAttribute("aria-activedescendant", `row${row}`);
    else this.element.removeAttribute("aria-activedescendant");
  }

  async #activate(node) {
    const outline = this.#outline;
    if (isVariable(node)) this.#onChoose(node.entry.name);
    else outline.toggle(node);
    this.#moveTo(node);
    if (outline.isOpen(node)) await outline.fetch({ level: outline.inner(node), position: 0 });
  }

  async #goIn(node, row) {
    if (this.#outline.isOpen(node)) this.#moveToRow(row + 1);
    else if (!isVariable(node)) await this.#activate(node);
  }

  async #goOut(node) {
    if (this.#outline.isOpen(node)) await this.#activate(node);
    else this.#moveTo(node.level.parent ?? node);
  }

  /** Turns the innermost folded branch that is, or holds, `node`. */
  #turnAround(node, by) {
    while (node && !node.entry.folded) node = node.level.parent;
    if (node && this.#outline.isOpen(node)) this.#turn(node, by);
  }

  /** If a variable in the branch is on show, the same one of the other repeat takes its place. */
  #turn(node, by) {
    const outline = this.#outline;
    const before = outline.inner(node).prefix;
    outline.turn(node, by);
    this.#moveTo(node);
    if (!this.#selected?.startsWith(before)) return;
    this.#selected = outline.inner(node).prefix + this.#selected.slice(before.length);
    this.#onChoose(this.#selected);
  }

  /** One page at a time, so that dragging the scroll bar asks only for where it has got to. */
  async #fetchFor(place) {
    if (this.#isFetching) return;
    this.#isFetching = true;
    const outline = this.#outline;
    const cursorRow = outline.rowOf(this.#cursor);
    try {
      await outline.fetch(place);
    } catch (error) {
      return this.#onError(error); // Nothing more is fetched until another outline is shown.
    }
    if (outline !== this.#outline) return;
    this.#isFetching = false;
    this.#redraw(this.#list.isInSight(cursorRow));
  }

  #nodeAt(row) {
    const { level, position } = this.#outline.placeAt(row);
    return level.nodes.get(position);
  }

  #drawRow(row) {
    const outline = this.#outline;
    const place = outline.placeAt(row);
    const { level, position } = place;
    const node = level.nodes.get(position);
    const isActive = level === this.#cursor?.level && position === this.#cursor.position;
    const attributes = {
      id: `row${row}`,
      class: isActive && "active",
      role: "treeitem",
      "aria-level": level.depth,
      "aria-posinset": position + 1,
      "aria-setsize": level.total,
    };
    if (!node) {
      this.#fetchFor(place);
      return h("div.tree-row", attributes, awaitedCells(level));
    }
    const { name, folded } = node.entry;
    return h(
      "div.tree-row",
      {
        ...attributes,
        title: folded ?? name,
        "aria-expanded": isVariable(node) ? null : outline.isOpen(node),
        "aria-selected": isVariable(node) ? name === this.#selected : null,
        "aria-keyshortcuts": folded && "+ -",
        onclick: () => this.#activate(this.#nodeAt(row)).catch(this.#onError),
      },
      rowCells(outline, node, (by) => this.#turn(this.#nodeAt(row), by)),
    );
  }
}
