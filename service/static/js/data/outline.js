// The rows of a tree of variables, of which only the pages that have been looked at are fetched.
//
// A level is `{prefix, total, nodes, parent}`, and a node is `{entry, level, position}` with an
// entry of /tree. A place, `{level, position}`, is where a node is or will be.

import { get } from "../core/api.js";
import { memberHolding, memberPrefix, nextMember } from "./repeats.js";

const PAGE = 200;
const ROWS_AT_FIRST = 36;
const ROWS_OF_A_SEARCH = 2000;

export const isVariable = ({ entry }) => entry.dtype !== null;

/** Which branches are open, and which of its repeats each folded one shows. */
export class Disclosure {
  isFresh = true;
  open = new Set();
  members = new Map();
}

export class Outline {
  /** The first reply, for its totals. */
  summary;
  rowCount = 0;
  #levels = new Map();
  /** Stretches of rows that are of one level: `{row, level, from, to}`. */
  #runs = [];
  #pending = new Map();
  #query;
  #disclosure;
  #signal;

  constructor(query, disclosure, signal) {
    this.#query = query;
    this.#disclosure = disclosure;
    this.#signal = signal;
  }

  /** Fetches the first screen, and the way to the variable `towards` if that is not null. */
  async load(towards) {
    const ofSearch = this.#query.search && this.#query.layout !== "flat";
    const size = ofSearch ? { expand: ROWS_OF_A_SEARCH, limit: ROWS_OF_A_SEARCH } : {};
    this.summary = await this.#request({ expand: ROWS_AT_FIRST, towards, ...size });
    if (this.#disclosure.isFresh) this.#openWhatCame(this.top);
    this.#disclosure.isFresh = false;
    this.#layOut();
    return this;
  }

  get top() {
    return this.#level("");
  }

  placeAt(row) {
    const run = this.#runs.findLast((each) => each.row <= row);
    return run ? { level: run.level, position: run.from + row - run.row } : null;
  }

  rowOf({ level, position }) {
    const holds = (run) => run.level === level && run.from <= position && position < run.to;
    const run = this.#runs.find(holds);
    return run ? run.row + position - run.from : 0;
  }

  /** The node at a place, once its page has come. */
  async fetch({ level, position }) {
    if (!level.nodes.has(position) && position < level.total) {
      const offset = position - (position % PAGE);
      const key = `${offset} ${level.prefix}`;
      if (!this.#pending.has(key)) {
        const reply = this.#request({ prefix: level.prefix, offset });
        this.#pending.set(key, reply);
      }
      await this.#pending.get(key).finally(() => this.#pending.delete(key));
      this.#layOut();
    }
    return level.nodes.get(position);
  }

  /** Opens the way to a variable, and gives its node if it is in this tree. */
  async reveal(name) {
    let node = this.#openTowards(name);
    if (!node) {
      await this.#request({ towards: name });
      node = this.#openTowards(name);
    }
    this.#layOut();
    return node;
  }

  isOpen(node) {
    return !isVariable(node) && this.#disclosure.open.has(keyOf(node));
  }

  toggle(node) {
    const { open } = this.#disclosure;
    if (!open.delete(keyOf(node))) open.add(keyOf(node));
    this.#layOut();
  }

  /** The level within a branch, or within the repeat that it shows. */
  inner(node) {
    const level = this.#level(this.#prefixOf(node));
    level.parent = node;
    return level;
  }

  memberOf(node) {
    return this.#disclosure.members.get(keyOf(node)) ?? nextMember(node.entry.folded, -1, 1);
  }

  /** Shows the next of a folded branch's repeats, or with `by` -1 the one before. */
  turn(node, by) {
    const member = nextMember(node.entry.folded, this.memberOf(node), by);
    this.#disclosure.members.set(keyOf(node), member);
    this.#layOut();
  }

  #prefixOf(node) {
    const { name, folded } = node.entry;
    return folded ? memberPrefix(folded, this.memberOf(node)) : name;
  }

  /** Until its first page comes, a level takes one row. */
  #level(prefix) {
    if (!this.#levels.has(prefix)) {
      this.#levels.set(prefix, { prefix, total: 1, nodes: new Map(), parent: null });
    }
    return this.#levels.get(prefix);
  }

  async #request(values) {
    const reply = await get("tree", { ...this.#query, limit: PAGE, ...values }, this.#signal);
    for (const { prefix, total, offset, entries } of [reply, ...reply.more]) {
      const level = Object.assign(this.#level(prefix), { total });
      entries.forEach((entry, at) => {
        const position = offset + at;
        if (!level.nodes.has(position)) level.nodes.set(position, { entry, level, position });
      });
    }
    return reply;
  }

  #openWhatCame(level) {
    for (const node of level.nodes.values()) {
      if (isVariable(node) || !this.#levels.has(node.entry.name)) continue;
      this.#disclosure.open.add(keyOf(node));
      this.#openWhatCame(this.inner(node));
    }
  }

  #openTowards(name, level = this.top) {
    for (const node of level.nodes.values()) {
      const { entry } = node;
      if (isVariable(node)) {
        if (entry.name === name) return node;
        continue;
      }
      const member = entry.folded && memberHolding(entry.folded, name);
      if (entry.folded ? member === null : !name.startsWith(entry.name)) continue;
      if (entry.folded) this.#disclosure.members.set(keyOf(node), member);
      this.#disclosure.open.add(keyOf(node));
      return this.#openTowards(name, this.inner(node));
    }
    return null;
  }

  #layOut() {
    this.#runs = [];
    this.rowCount = 0;
    const addRun = (level, from, to) => {
      if (from < to) this.#runs.push({ row: this.rowCount, level, from, to });
      this.rowCount += to - from;
    };
    const addLevel = (level, depth) => {
      level.depth = depth;
      const open = [...level.nodes.values()].filter((node) => this.isOpen(node));
      let from = 0;
      for (const node of open.sort((a, b) => a.position - b.position)) {
        addRun(level, from, node.position + 1);
        addLevel(this.inner(node), depth + 1);
        from = node.position + 1;
      }
      addRun(level, from, level.total);
    };
    addLevel(this.top, 1);
  }
}

/** A branch's path with its folds unresolved, so that every repeat opens alike. */
function keyOf({ entry, level }) {
  const own = (entry.folded ?? entry.name).slice(level.prefix.length);
  return level.parent ? keyOf(level.parent) + own : own;
}
