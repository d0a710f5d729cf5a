// The ARIA tree of a checkpoint's variables. Focus stays on the tree, which names its active row.

import { h, keys } from "../core/dom.js";
import { formatShape, formatSize, plural } from "../core/format.js";
import { VirtualList } from "./virtual-list.js";

const ROWS_AT_FIRST = 36;
const INDENT = 14;
const MAX_INDENTS = 10;
const LEAST_PERCENT_DRAWN = 5;

export class Tree {
  #root;
  #top = [];
  #order;
  /** Branches are open if their path is here; or if it is not, while `#opensAll` holds. */
  #toggled = new Set();
  #opensAll = false;
  #rows = [];
  #active = 0;
  #selected = null;
  #list;
  #onChoose;

  constructor(signal, onChoose) {
    this.#onChoose = onChoose;
    this.element = h("div.tree", {
      role: "tree",
      tabindex: 0,
      "aria-label": "Variables",
      onkeydown: keys({
        ArrowDown: () => this.#moveTo(this.#active + 1),
        ArrowUp: () => this.#moveTo(this.#active - 1),
        PageDown: () => this.#moveTo(this.#active + this.#list.rowsInSight),
        PageUp: () => this.#moveTo(this.#active - this.#list.rowsInSight),
        Home: () => this.#moveTo(0),
        End: () => this.#moveTo(Infinity),
        ArrowRight: () => this.#goIn(),
        ArrowLeft: () => this.#goOut(),
        Enter: () => this.#activate(this.#active),
        " ": () => this.#activate(this.#active),
      }),
    });
    this.#list = new VirtualList(this.element, signal, (index) => this.#drawRow(index));
  }

  /** `order` sorts a list of siblings. A `flat` tree lists whole names. */
  show(root, { order, flat, opensAll }) {
    if (root !== this.#root) this.#toggled = new Set(opensAll ? [] : firstOpened(root));
    this.#root = root;
    this.#top = flat ? root.leaves() : root.children;
    this.#order = order;
    this.#opensAll = opensAll;
    this.#layOut();
    this.#moveTo(0);
  }

  /** Marks a variable, or none, and brings it into sight. */
  select(name) {
    this.#selected = name;
    if (name === null) return this.#list.draw();
    const closed = this.#root.branchesTo(name).filter((branch) => !this.#isOpen(branch));
    for (const branch of closed) this.#flip(branch);
    if (closed.length) this.#layOut();
    const index = this.#rows.findIndex(({ node }) => node.variable?.name === name);
    this.#moveTo(index < 0 ? this.#active : index);
  }

  #isOpen(node) {
    return !node.variable && this.#toggled.has(node.path) !== this.#opensAll;
  }

  #flip({ path }) {
    if (!this.#toggled.delete(path)) this.#toggled.add(path);
  }

  #layOut() {
    this.#rows = [];
    const add = (nodes, parentRow) => {
      const siblings = this.#order(nodes);
      siblings.forEach((node, at) => {
        this.#rows.push({ node, parentRow, position: at + 1, siblings: siblings.length });
        if (this.#isOpen(node)) add(node.children, this.#rows.length - 1);
      });
    };
    add(this.#top, null);
    this.#list.resize(this.#rows.length);
  }

  #moveTo(index) {
    this.#active = Math.max(0, Math.min(index, this.#rows.length - 1));
    this.#list.reveal(this.#active);
    if (this.#rows.length) this.element.setAttribute("aria-activedescendant", `row${this.#active}`);
    else this.element.removeAttribute("aria-activedescendant");
  }

  #activate(index) {
    const node = this.#rows[index]?.node;
    if (node?.variable) {
      this.#onChoose(node.variable.name);
    } else if (node) {
      this.#flip(node);
      this.#layOut();
    }
    this.#moveTo(index);
  }

  #goIn() {
    const node = this.#rows[this.#active]?.node;
    if (!node || node.variable) return;
    if (this.#isOpen(node)) this.#moveTo(this.#active + 1);
    else this.#activate(this.#active);
  }

  #goOut() {
    const row = this.#rows[this.#active];
    if (row && this.#isOpen(row.node)) this.#activate(this.#active);
    else this.#moveTo(row?.parentRow ?? this.#active);
  }

  #drawRow(index) {
    const { node, position, siblings } = this.#rows[index];
    const { variable } = node;
    const indent = INDENT * Math.min(node.depth - 1, MAX_INDENTS);
    const share = (100 * node.nbytes) / this.#root.nbytes;
    return h(
      "div.tree-row",
      {
        id: `row${index}`,
        class: index === this.#active && "active",
        role: "treeitem",
        title: node.path,
        "aria-level": node.depth,
        "aria-posinset": position,
        "aria-setsize": siblings,
        "aria-expanded": variable ? null : this.#isOpen(node),
        "aria-selected": variable ? variable.name === this.#selected : null,
        onclick: () => this.#activate(index),
      },
      h("span.label", { style: { marginLeft: `${indent}px` } }, node.label),
      h(
        "span.shape",
        variable ? formatShape(variable.shape) : plural(node.variables.length, "var"),
      ),
      h("span.dtype", node.dtype),
      h(
        "span.size",
        formatSize(node.nbytes),
        share >= LEAST_PERCENT_DRAWN && h("i", { style: { width: `${share}%` } }),
      ),
    );
  }
}

/** The paths of as many whole levels of branches as fit on about a screen. */
function firstOpened(root) {
  const paths = [];
  let level = root.children;
  let rows = level.length;
  while (level.length && rows < ROWS_AT_FIRST) {
    const branches = level.filter((node) => !node.variable);
    level = branches.flatMap((branch) => branch.children);
    rows += level.length;
    if (rows > ROWS_AT_FIRST && branches.length > 1) break;
    paths.push(...branches.map((branch) => branch.path));
  }
  return paths;
}
