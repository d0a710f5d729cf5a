// What one row of the tree shows: a name, a shape or a count, a dtype and a size.

import { h } from "../core/dom.js";
import { formatCount, formatShape, formatSize, plural } from "../core/format.js";
import { TENSORFLOW_SUFFIX } from "../data/names.js";
import { isVariable } from "../data/outline.js";
import { memberCount } from "../data/repeats.js";

const INDENT = 12;
const MAX_INDENTS = 10;
const LEAST_PERCENT_DRAWN = 5;

/** `onTurn(by)` shows another repeat of a folded branch. */
export function rowCells(outline, node, onTurn) {
  const { entry, level } = node;
  const { nbytes, dtypes, folded } = entry;
  const share = (100 * Number(nbytes)) / Number(outline.summary.branch.nbytes);
  const dtype = dtypes.length > 1 ? "mixed" : dtypes[0];
  const count = folded ? `× ${formatCount(memberCount(folded))}` : plural(entry.variables, "var");
  return [
    h("span.label", { style: indented(level) }, label(node)),
    folded && outline.isOpen(node) && turner(outline.memberOf(node), onTurn),
    h("span.shape", isVariable(node) ? formatShape(entry.shape) : count),
    h("span.dtype", { title: dtypes.length > 1 && dtypes.join(", ") }, dtype),
    h(
      "span.size",
      formatSize(nbytes),
      share >= LEAST_PERCENT_DRAWN && h("i", { style: { width: `${share}%` } }),
    ),
  ];
}

export function awaitedCells(level) {
  return h("span.awaited", { style: indented(level) }, "Loading…");
}

function label(node) {
  const rest = (node.entry.folded ?? node.entry.name).slice(node.level.prefix.length);
  const text = (isVariable(node) ? rest : rest.slice(0, -1)) || '""';
  const end = text.match(TENSORFLOW_SUFFIX)?.[0];
  const start = h("span.start", h("bdi", { dir: "ltr" }, end ? text.slice(0, -end.length) : text));
  return [start, end && h("span.end", end)];
}

/** A tree has no controls within it, so the keys + and - do what these arrows do. */
function turner(member, onTurn) {
  const arrow = (text, by, title) => {
    const onclick = (event) => {
      event.stopPropagation();
      onTurn(by);
    };
    return h("span.arrow", { "aria-hidden": "true", title, onclick }, text);
  };
  return h(
    "span.turner",
    arrow("‹", -1, "Show the repeat before (-)"),
    h("span", { "aria-label": `showing ${member}` }, member),
    arrow("›", 1, "Show the next repeat (+)"),
  );
}

function indented({ depth }) {
  return { marginLeft: `${INDENT * Math.min(depth - 1, MAX_INDENTS)}px` };
}
