// A comparison as grids of cells, each as strong as its relative change, that lead to the tensors.

import { fill, h, keys } from "../core/dom.js";
import { formatCount, formatNumber, plural } from "../core/format.js";

const MOST_DECADES = 4;
const FAINTEST = 0.14;
const MOST_WITH_NUMBERS = 14;
const MOST_LABELS = 8;

// What a cell is called, and the sign that tells it without its colour.
const LOOKS = new Map([
  ["unmeasured", ["changed, with no measure", "≠"]],
  ["infinite", ["NaN, Inf or from all zeros", "∞"]],
  ["reshaped", ["reshaped", "↔"]],
  ["removed", ["only in A", "−"]],
  ["added", ["only in B", "+"]],
  ["close", ["within the tolerance", "≈"]],
  ["untouched", ["untouched", "="]],
  ["unexamined", ["not examined", "?"]],
]);

/** `stacks` and `rest` are from `changeGrids`. `hrefOf(variable)` is where its cell leads. */
export function changeMap({ stacks, rest }, hrefOf, { include }) {
  const cells = [...stacks, rest].flatMap(({ rows }) => rows.flatMap((row) => row.cells));
  const scale = logScale(cells.filter((cell) => cell && lookOf(cell) === "changed"));
  const readout = h("p.map-readout", "Point at a cell to read it, or click to open its tensor.");
  const absent = include.length ? "absent, or not chosen" : "absent";

  function box(cell, hasNumber) {
    if (!cell) return h("span.cell.absent", { role: "img", "aria-label": absent });
    const [look, text] = [lookOf(cell), describe(cell)];
    const tell = () => fill(readout, text);
    const events = { onpointerenter: tell, onfocus: tell };
    const named = { href: hrefOf(cell.variable), class: look, "aria-label": text, title: text };
    const sign =
      LOOKS.get(look)?.[1] ?? (hasNumber && h("span", formatNumber(Number(cell.value), 2)));
    const doubt = look !== "unexamined" && cell.unexamined > 0 && "?";
    const element = h("a.cell", { ...named, ...events, tabindex: -1 }, sign, doubt);
    if (look === "changed") element.style.setProperty("--strength", scale.strength(cell.value));
    return element;
  }

  const present = new Set(cells.map((cell) => cell && lookOf(cell)));
  const key = (look, label, sign) => h("li", h("span.cell", { class: look }, sign), label);
  const legend = h(
    "ul.legend",
    { "aria-label": "Key" },
    present.has("changed") && h("li", "Relative L2", scale.low, h("i.change-ramp"), scale.high),
    [...LOOKS].map(([look, [label, sign]]) => present.has(look) && key(look, label, sign)),
    present.has(null) && key("absent", absent),
  );
  const grids = [
    stacks.map((stack) => grid(stack, box)),
    rest.rows.length > 0 && list(stacks.length ? "Outside the layers" : "No layers", rest, box),
  ];
  return h("div.change-map.stack", legend, grids, readout);
}

function grid({ name, layers, total, rows, omitted }, box) {
  const hasNumbers = layers.length <= MOST_WITH_NUMBERS;
  const every = hasNumbers ? 1 : 5 * Math.ceil(layers.length / 5 / MOST_LABELS);
  const label = (layer, at) =>
    h("th", { scope: "col", "aria-label": layer }, at % every === 0 && h("span", layer));
  const line = ({ name: module, cells }, kind) =>
    h(
      "tr",
      { class: kind },
      h("th", { scope: "row", "aria-label": module }, breakable(module)),
      cells.map((cell) => h("td", box(cell, hasNumbers))),
    );
  const cells = h(
    "table",
    { role: "grid", "aria-label": name, class: hasNumbers && "numbered" },
    h("thead", h("tr", h("td"), layers.map(label))),
    h(
      "tbody",
      total && line({ name: "Whole layer", cells: total }, "total"),
      rows.map((row) => line(row)),
    ),
  );
  const isFolded = rows.some((row) => row.cells.some((cell) => cell?.count > 1));
  const remark =
    isFolded && h("small.muted", "A cell of several variables shows the most changed.");
  const title = h("div.row.spread", h("h3.name", name), remark);
  return part(title, h("div.map-grid", cells), omitted, "module");
}

const breakable = (name) => name.split(/(?<=[./])/).map((piece) => [piece, h("wbr")]);

function list(title, { rows, omitted }, box) {
  const item = ({ name, cells }) => h("li", box(cells[0], true), h("span.name", name));
  const items = h("ul.map-list.numbered", { "aria-label": title }, rows.map(item));
  return part(h("h3", title), items, omitted, "variable");
}

/** One stop for Tab, within which the arrows move. */
function part(title, content, omitted, noun) {
  const go = (across, down) => () => {
    const lines = [...content.querySelectorAll("tbody tr, li")];
    const cells = lines.map((line) => [...line.querySelectorAll(".cell")]);
    let row = cells.findIndex((line) => line.includes(document.activeElement));
    let column = cells[row].indexOf(document.activeElement);
    do [row, column] = [row + down, column + across];
    while (cells[row]?.[column]?.matches(".absent"));
    cells[row]?.[column]?.focus();
  };
  const arrows = { ArrowLeft: go(-1, 0), ArrowRight: go(1, 0), ArrowUp: go(0, -1) };
  content.addEventListener("keydown", keys({ ...arrows, ArrowDown: go(0, 1) }));
  content.querySelector("a").tabIndex = 0;
  const more = `The table below has ${plural(omitted, `more ${noun}`)}.`;
  return h("div.stack.tight", title, content, omitted > 0 && h("p.muted", more));
}

function lookOf({ state, value }) {
  if (state !== "changed") return state;
  if (value === null) return "unmeasured";
  return Number.isFinite(Number(value)) ? "changed" : "infinite";
}

function describe(cell) {
  const { variable, layer, value, count, unexamined } = cell;
  const look = lookOf(cell);
  const measure = look === "changed" ? `relative L2 ${formatNumber(Number(value), 3)}` : null;
  const among =
    count > 1 && !layer && (look === "untouched" ? "as are all" : "the most changed of");
  return [
    `${layer ?? variable.name_b ?? variable.name}: ${measure ?? LOOKS.get(look)[0]}`,
    among && look !== "unexamined" && `${among} ${formatCount(count)}`,
    count > 1 &&
      unexamined > 0 &&
      `${formatCount(unexamined)} of ${formatCount(count)} not examined`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** Spans the weights, since a counter of steps would drown them. Even the least change shows. */
function logScale(cells) {
  const weights = cells.filter(({ variable }) => !/^(u?int|bool)/.test(variable.dtype_a));
  const values = (weights.length ? weights : cells).map(({ value }) => Number(value));
  const high = values.reduce((a, b) => Math.max(a, b), 0) || 1;
  const least = values.reduce((a, b) => Math.min(a, b), high / 10);
  const low = Math.max(least, high / 10 ** MOST_DECADES);
  const share = (value) => Math.log(Number(value) / low) / Math.log(high / low);
  return {
    low: h("span", least < low && "≤ ", formatNumber(low, 2)),
    high: h("span", formatNumber(high, 2)),
    strength: (value) => FAINTEST + (1 - FAINTEST) * Math.min(1, Math.max(0, share(value))),
  };
}
