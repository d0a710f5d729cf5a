// What changed between two checkpoints.

import { button, fill, h } from "../core/dom.js";
import { formatCount, formatNumber, formatShape, formatShare, plural } from "../core/format.js";
import { remember } from "../core/route.js";
import { matcher } from "../data/name-tree.js";
import { badge, card, searchBox, variableLink } from "../widgets/parts.js";
import { notes } from "../widgets/notes.js";
import { callout, empty } from "../widgets/status.js";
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

export function diffReport(result, params) {
  const { same, complete, variables } = result;
  const counts = new Map([...TONES.keys()].map((verdict) => [verdict, 0]));
  for (const { verdict } of variables) counts.set(verdict, counts.get(verdict) + 1);
  const present = [...counts].filter(([, count]) => count);
  const hidden = new Set((params.get("hide") ?? (same ? "" : "equal")).split(",").filter(Boolean));
  const listing = h("div");
  const search = searchBox("Filter by name", params.get("q"), (text) => {
    remember({ q: text || null });
    show();
  });

  function show() {
    const matches = matcher(search.value);
    const rows = variables.filter(({ verdict, name }) => !hidden.has(verdict) && matches(name));
    fill(
      listing,
      rows.length ? table("Variables", columns(result), rows) : empty("Nothing matches."),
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
  const changed =
    variables.length - counts.get("equal") - counts.get("close") - counts.get("moved");
  const caveat = result.structure_only && h("p", "Only names, shapes and dtypes were compared.");
  const verdict = same
    ? callout(complete ? "good" : "warn", complete ? "The same" : "The same in part", caveat)
    : callout(
        "warn",
        `${formatCount(changed)} of ${plural(variables.length, "variable")} changed`,
        caveat,
      );
  return [verdict, notes(result), card("Variables", [present.map(toggle), search], listing)];
}

function columns(result) {
  const measure = (title, key, digits) => ({
    title,
    numeric: true,
    cell: (row) => row[key] !== null && formatNumber(row[key], digits),
    key: (row) => row[key],
  });
  const shape = (each) => each && formatShape(each);
  return [
    {
      title: "Verdict",
      cell: ({ verdict }) => badge(verdict, TONES.get(verdict)),
      key: ({ verdict }) => verdict,
    },
    { title: "Name", cell: (row) => names(row, result), key: ({ name }) => name },
    { title: "Shape", cell: (row) => change(shape(row.shape_a), shape(row.shape_b)) },
    { title: "Dtype", cell: (row) => change(row.dtype_a, row.dtype_b) },
    { title: "Differing", numeric: true, cell: differing, key: (row) => row.differing },
    measure("Max abs", "max_abs", 4),
    measure("Max rel", "max_rel", 4),
    measure("Cosine", "cosine", 6),
  ];
}

function names({ name, name_b, verdict, transposed, note }, { a, b }) {
  const remark = [transposed && "transposed", note].filter(Boolean).join("; ");
  return [
    variableLink({ uri: verdict === "added" ? b : a }, name),
    name_b !== null && name_b !== name && [" → ", variableLink({ uri: b }, name_b)],
    remark && h("p.muted.prose", remark),
  ];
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
