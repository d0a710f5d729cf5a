// What loading a checkpoint in the usual way would call.

import { work } from "../core/api.js";
import { h } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { openedBy } from "../core/route.js";
import { allClear, proseTable, skippedCard, within } from "../widgets/findings.js";
import { notes } from "../widgets/notes.js";
import { badge, card, linkButton } from "../widgets/parts.js";
import { callout, loading } from "../widgets/status.js";
import { table } from "../widgets/table.js";
import { field, workForm, workHeading } from "../widgets/work-form.js";

export function auditView(params, signal) {
  const opened = openedBy(params);
  const allow = params.getAll("allow").flatMap((text) => text.split(/[\s,]+/).filter(Boolean));
  const chooser = workForm(
    "audit",
    opened,
    h(
      "div.row.fields",
      field("Also allow these classes and functions", "allow", params, {
        placeholder: "my_package.Config, my_package.Mode",
      }),
      h("button.primary", { id: "audit" }, "Audit"),
    ),
  );
  const result = loading("Auditing", signal, async (own, onProgress) =>
    report(await work("audit", { uri: opened.uri, allow }, own, onProgress), opened.base),
  );
  return { title: "Audit", content: [workHeading(opened, "audit"), chooser, result] };
}

function report(result, base) {
  const { uri, findings, unparsed, allowed } = result;
  const columns = [
    { title: "File", cell: ({ file }) => h("span.name", within(uri, file)) },
    {
      title: "Loading",
      cell: ({ kind }) => badge(kind === "pickle" ? "would call" : "would load", "bad"),
    },
    { title: "Name", cell: ({ name }) => h("span.name", name) },
  ];
  const offer = h("div.row", linkButton("Audit the base", "audit", { uri: base }));
  const names = allowed.map((name) => h("li.name", name));
  return [
    verdict(result),
    base && callout("warn", `The base, ${base}, is not covered`, offer),
    notes(result),
    findings.length > 0 && card("Findings", null, proseTable("Findings", columns, findings)),
    skippedCard("Not parsed", unparsed),
    filesCard(result),
    allowed.length > 0 && card("Allowed", null, h("ul.columns", names)),
  ];
}

function verdict({ findings, unparsed, complete }) {
  if (findings.length) {
    const count = plural(new Set(findings.map(({ name }) => name)).size, "thing");
    const advice = h("p", "Load it only if you trust it. Looking at it here runs nothing.");
    return callout("bad", `Found ${count} beyond tensors and containers`, advice);
  }
  if (unparsed.length) {
    return callout("warn", `Unknown: ${plural(unparsed.length, "part")} could not be parsed`);
  }
  return allClear(complete, "Loading would call nothing outside the allow-list");
}

function filesCard(result) {
  const columns = [
    { title: "File", cell: ({ uri }) => h("span.name", within(result.uri, uri)) },
    { title: "Kind", cell: ({ kind }) => h("span.muted", kind ?? "other") },
    { title: "Pickles", numeric: true, cell: ({ pickles }) => formatCount(pickles) },
  ];
  return card("Files", null, table("Files", columns, result.files));
}
