// The variables of a comparison, with those that changed most first.

import { button, fill, h } from "../core/dom.js";
import { formatCount, formatNumber, formatShape, formatShare } from "../core/format.js";
import { inPageWords } from "../core/problems.js";
import { link, remember } from "../core/route.js";
import { byChange } from "../data/change-grid.js";
import { matcher } from "../data/names.js";
import { badge, card, searchBox, variableLink } from "../widgets/parts.js";
import { empty } from "../widgets/status.js";
import { table } from "../widgets/table.js";

const TONES = new Map([
  ["differs", "warn"],
  ["reshaped", "warn"],
  ["unreadable", "bad"],
  ["removed", "bad"],
  ["added", "good"],
  ["moved", "accent"],
  ["close", "accent"],
  ["equal", "plain"],
]);

/** `sides` has what opens `a` and `b`. */
export function diffTable(result, sides, params) {
  const variables = result.variables.toSorted(byChange);
  const counts = new Map([...TONES.keys()].map((verdict) => [verdict, 0]));
  for (const { verdict } of variables) counts.set(verdict, counts.get(verdict) + 1);
  const present = [...counts].filter(([, count]) => count);
  const usual = present.length > 1 && !result.same ? "equal" : "";
  const hidden = new Set((params.get("hide") ?? usual).split(",").filter(Boolean));
  const listing = h("div");
  const search = searchBox("Filter by name", params.get("q"), (text) => {
    remember({ q: text || null });
    show();
  });

  function show() {
    const matches = matcher(search.value);
    const isNamed = ({ name, name_b }) => matches(name) || matches(name_b ?? name);
    const rows = variables.filter((row) => !hidden.has(row.verdict) && isNamed(row));
    fill(
      listing,
      rows.length ? table("Variables", columns(sides), rows) : empty("Nothing matches."),
    );
  }

  const toggle = ([verdict, count]) => {
    const onclick = ({ currentTarget }) => {
      if (!hidden.delete(verdict)) hidden.add(verdict);
      currentTarget.ariaPressed = !hidden.has(verdict);
      remember({ hide: [...hidden].join(",") });
      show();
    };
    const state = { class: `chip ${TONES.get(verdict)}`, "aria-pressed": !hidden.has(verdict) };
    return button([verdict, " ", h("strong", formatCount(count))], onclick, state);
  };
  show();
  return card("Variables", [present.map(toggle), search], listing);
}

function columns(sides) {
  const measure = (title, key, digits, tag = "span") => ({
    title,
    numeric: true,
    cell: (row) => row[key] !== null && h(tag, formatNumber(row[key], digits)),
    key: (row) => row[key],
  });
  const shape = (each) => each && formatShape(each);
  return [
    measure("Relative L2", "relative_l2", 3, "strong"),
    { title: "Name", cell: (row) => names(row, sides), key: ({ name }) => name },
    { title: "Open", cell: (row) => eitherSide(row, sides) },
    {
      title: "Verdict",
      cell: ({ verdict }) => badge(verdict, TONES.get(verdict)),
      key: ({ verdict }) => verdict,
    },
    { title: "Shape", cell: (row) => change(shape(row.shape_a), shape(row.shape_b)) },
    { title: "Dtype", cell: (row) => change(row.dtype_a, row.dtype_b) },
    { title: "Differing", numeric: true, cell: differing, key: (row) => row.differing },
    measure("Max abs", "max_abs", 4),
    measure("Cosine", "cosine", 6),
  ];
}

function names({ name, name_b, verdict, transposed, note, relative_l2, max_abs }, { a, b }) {
  const wasZero = relative_l2 === "Infinity" && max_abs !== "Infinity";
  const remarks = [transposed && "transposed", note, wasZero && "was all zeros"].filter(Boolean);
  return [
    variableLink(verdict === "added" ? b : a, name),
    name_b !== null && name_b !== name && [" → ", variableLink(b, name_b)],
    remarks.length > 0 && h("p.muted.prose", inPageWords(remarks.join("; "))),
  ];
}

function eitherSide(row, { a, b }) {
  const side = (letter, opened, name) => {
    if (name === null) return h("span");
    const href = link("checkpoint", { ...opened, name });
    return h("a.button", { href, "aria-label": `${name} in ${letter}` }, letter);
  };
  const inA = row.verdict === "added" ? null : row.name;
  return h("span.sides", side("A", a, inA), side("B", b, row.name_b));
}

function change(before, after) {
  if (before && after && before !== after) return `${before} → ${after}`;
  return h("span.muted", before ?? after);
}

function differing({ differing: count, shape_a }) {
  if (count === null) return null;
  const size = shape_a.reduce((product, length) => product * Number(length), 1);
  return [formatCount(count), " ", h("small.muted", formatShare(count, size))];
}
