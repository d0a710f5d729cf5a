// Lays a comparison out as grids: one for each stack of layers, with a row for each module.
//
// The norms of variables cannot be added up from their ratios. So a cell of several, as of experts,
// stands for the one that changed most, and only the service's groups give a whole layer's change.

import { TENSORFLOW_SUFFIX, naturally } from "./names.js";

// The first numbered part of a name, as the service's groups have it: `.12.` or `/block_12/`.
const LAYER = /(?<![^./])((?:[A-Za-z_-]*[_-])?)(\d+)(?=[./])/;
const EXPERT = /(?<=experts?[./_-])\d+/gi;
const INNER_NUMBER = /(?<![^./_-])\d+(?![^./])/g;

const MOST_STACKS = 12;
const MOST_COLUMNS = 128;
const MOST_ROWS = 48;

const UNCHANGED = ["equal", "close", "moved", "unreadable"];
// What a cell of several variables shows: a change before a doubt, and a doubt before sameness.
const STATES = ["changed", "reshaped", "removed", "added", "unexamined", "close", "untouched"];

export const isChanged = ({ verdict }) => !UNCHANGED.includes(verdict);

/** Sorts variables by how much they changed, the most first. */
export function byChange(first, second) {
  const amount = ({ relative_l2 }) => Number(relative_l2 ?? -1);
  return isChanged(second) - isChanged(first) || amount(second) - amount(first) || 0;
}

/**
 * `{stacks, rest}`. A stack is `{name, layers, total, rows, omitted}`, and `rest`, for what is in
 * none, is `{rows, omitted}`. A row is `{name, cells}`. A cell is `{state, value, variable, count,
 * unexamined}`, or null where there is no variable.
 */
export function changeGrids({ variables, groups, structure_only }, prefixes) {
  const cellOf = (members) => cell(members, structure_only);
  const placed = variables.map((variable) => place(variable, prefixes));
  const stacks = [...Map.groupBy(placed, ({ stack }) => stack)]
    .filter(([name, members]) => name && members.some(({ layer }) => layer !== members[0].layer))
    .sort(([, first], [, second]) => second.length - first.length)
    .slice(0, MOST_STACKS);
  const drawn = new Map(stacks);
  const totals = new Map(groups.map((group) => [group.name, group]));
  const loose = placed.filter(({ stack }) => !drawn.has(stack));
  return {
    stacks: stacks
      .sort(([first], [second]) => naturally(first, second))
      .map(([name, members]) => stack(name, members, totals, cellOf)),
    rest: mostChanged(loose.map((each) => ({ name: each.name, cells: [cellOf([each])] }))),
  };
}

function place(variable, prefixes) {
  const strip = (name, prefix) => (name.startsWith(prefix) ? name.slice(prefix.length) : name);
  // A renaming leads to B's names, so those are the ones that paired and added variables share.
  const own = variable.name_b ?? variable.name;
  const name = prefixes.reduce(strip, own).replace(TENSORFLOW_SUFFIX, "");
  const match = LAYER.exec(name);
  if (!match) return { variable, name, stack: null };
  const end = match.index + match[0].length;
  return {
    variable,
    name,
    stack: `${name.slice(0, match.index)}${match[1]}*`,
    layer: Number(match[2]),
    group: name.slice(0, end),
    module: name.slice(end + 1),
  };
}

function stack(name, members, totals, cellOf) {
  const numbers = [...new Set(members.map(({ layer }) => layer))].sort((a, b) => a - b);
  const span = Math.ceil(numbers.length / MOST_COLUMNS);
  const columnOf = new Map(numbers.map((number, at) => [number, Math.floor(at / span)]));
  const layers = [...Map.groupBy(numbers, (number) => columnOf.get(number)).values()];
  const across = (chosen, make) => {
    const columns = Map.groupBy(chosen, ({ layer }) => columnOf.get(layer));
    return layers.map((_, at) => (columns.has(at) ? make(columns.get(at)) : null));
  };
  const wholeLayer = (chosen) => {
    const group = totals.get(chosen[0].group);
    if (group?.variables !== chosen.length) return null;
    return { ...cellOf(chosen), value: group.relative_l2, layer: group.name };
  };
  const fold = (pattern) => Map.groupBy(members, ({ module }) => module.replace(pattern, "*"));
  let modules = fold(EXPERT);
  if (modules.size > MOST_ROWS) modules = fold(INNER_NUMBER);
  const rows = [...modules]
    .sort(([first], [second]) => naturally(first, second))
    .map(([module, chosen]) => ({ name: module, cells: across(chosen, cellOf) }));
  const total = across(members, wholeLayer);
  return {
    name,
    layers: layers.map((each) => (each.length > 1 ? `${each[0]}–${each.at(-1)}` : `${each[0]}`)),
    total: rows.length > 1 && total.every(Boolean) ? total : null,
    ...mostChanged(rows),
  };
}

function cell(members, isStructureOnly) {
  const all = members.map(({ variable }) => ({
    variable,
    state: stateOf(variable, isStructureOnly),
    value: variable.relative_l2,
  }));
  const lead = all.reduce((best, each) => (byConcern(each, best) < 0 ? each : best));
  const unexamined = all.filter(({ state }) => state === "unexamined").length;
  return { ...lead, count: all.length, unexamined };
}

function stateOf({ verdict, differing }, isStructureOnly) {
  if (verdict === "differs") return "changed";
  if (!UNCHANGED.includes(verdict)) return verdict;
  if (verdict === "unreadable" || isStructureOnly) return "unexamined";
  return differing ? "close" : "untouched";
}

function byConcern(first, second) {
  const order = STATES.indexOf(first.state) - STATES.indexOf(second.state);
  return order || byChange(first.variable, second.variable);
}

/** Keeps the rows that matter most, in the order given. */
function mostChanged(rows) {
  const worst = ({ cells }) => cells.filter(Boolean).sort(byConcern)[0];
  const ranked = rows.map((row) => ({ row, ...worst(row) })).sort(byConcern);
  const kept = new Set(ranked.slice(0, MOST_ROWS).map(({ row }) => row));
  return { rows: rows.filter((row) => kept.has(row)), omitted: rows.length - kept.size };
}
