// The checkpoints of a scan, a row each.

import { h } from "../core/dom.js";
import { formatCount, formatNumber, formatSize } from "../core/format.js";
import { inPageWords } from "../core/problems.js";
import { isSpoilt } from "../data/runs.js";
import { within } from "../widgets/findings.js";
import { badge, card } from "../widgets/parts.js";
import { table } from "../widgets/table.js";

export function scanTable(scan, links) {
  const rows = scan.checkpoints;
  const number = (title, of, format = formatCount) => {
    const key = (row) => of(row) ?? null;
    const cell = (row) => key(row) !== null && format(key(row), row);
    return rows.some((row) => key(row) !== null) && { title, numeric: true, key, cell };
  };
  const path = (row) => within(scan.uri, row.uri);
  const short = (value) => formatNumber(value, 4);
  const comparison = (value, { uri, drift }) => {
    const title = "Compare with the step before";
    return h("a", { href: links.compare(drift.previous, uri), title }, short(value));
  };
  const movedMost = (row) => {
    const name = row.drift?.leapt[0] ?? row.drift?.top[0]?.name;
    return name !== undefined && h("a.name", { href: links.to(row, name) }, name);
  };
  const hasDrift = rows.some(({ drift }) => drift);
  const followsOne = rows.every(({ stats }) => stats.length < 2);
  const columns = [
    number("Step", ({ step }) => step),
    {
      title: "Checkpoint",
      cell: (row) => h("a.name", { href: links.to(row) }, path(row)),
      key: path,
    },
    { title: "State", cell: (row) => state(row, scan.masks.length > 0) },
    number("Loss", ({ loss }) => loss, short),
    number("Drift", ({ drift }) => drift?.relative_l2, comparison),
    hasDrift && { title: "Moved most", cell: movedMost },
    !hasDrift && { title: "Format", cell: ({ format }) => h("span.muted", format) },
    !hasDrift && number("Variables", ({ variables }) => variables),
    !hasDrift && number("Elements", ({ parameters }) => parameters),
    number("Size", ({ nbytes }) => nbytes, formatSize),
    followsOne &&
      number(
        "L2 norm",
        ({ stats }) => stats[0]?.l2,
        (value) => formatNumber(value),
      ),
  ];
  return card("Checkpoints", null, table("Checkpoints", columns.filter(Boolean), rows));
}

function state(row, hasMasks) {
  if (row.error) {
    return [badge("unreadable", "bad"), h("p.muted.prose", inPageWords(row.error.message))];
  }
  return [row.drift?.leapt.length > 0 && [badge("jump", "warn"), " "], finiteness(row, hasMasks)];
}

function finiteness(row, hasMasks) {
  const { non_finite, drift, skipped, variables, complete } = row;
  if (non_finite?.length) return badge(`${formatCount(non_finite.length)} not finite`, "bad");
  if (drift?.relative_l2 === "NaN" || isSpoilt(row)) return badge("NaN or Inf", "bad");
  if (!non_finite) return h("span.muted", "not checked");
  if (skipped.length === variables) return badge("skipped", "warn");
  const clean = hasMasks ? "no new NaN or Inf" : "finite";
  return complete ? badge(clean, "good") : badge(`${clean} in part`, "warn");
}
