// Whether a checkpoint is whole.

import { work } from "../core/api.js";
import { h } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { amend, openedBy } from "../core/route.js";
import {
  badge,
  card,
  checkbox,
  checkpointHeading,
  figures,
  variableLink,
} from "../widgets/parts.js";
import { notes } from "../widgets/notes.js";
import { callout, loading } from "../widgets/status.js";
import { table } from "../widgets/table.js";

export function verifyView(params, signal) {
  const [uri, finite] = [params.get("uri"), params.has("finite")];
  const onchange = () => amend({ finite: !finite && 1 });
  const result = loading("Verifying", signal, async (own, onProgress) =>
    report(await work("verify", { uri, finite }, own, onProgress)),
  );
  const option = checkbox("Also look for NaN and Inf", "finite", finite, { onchange });
  return { title: "Verify", content: [checkpointHeading(openedBy(params), "verify"), option, result] };
}

function report(result) {
  const { uri, ok, complete, problems, skipped } = result;
  const clean = complete ? "No problems found" : "No problems found in what was examined";
  const unproven =
    result.no_checksum > 0 &&
    h("p", "Where no checksum is stored, a changed value cannot be told from a true one.");
  const problemColumns = [
    { title: "Kind", cell: ({ code }) => badge(code.replaceAll("_", " "), "bad") },
    { title: "Variable", cell: ({ variable }) => variable !== null && variableLink({ uri }, variable) },
    { title: "What is wrong", cell: ({ message }) => h("span.prose", message) },
  ];
  const skippedColumns = [
    { title: "Variable", cell: ({ name }) => variableLink({ uri }, name) },
    { title: "Why", cell: ({ reason }) => h("span.prose", reason) },
  ];
  const totals = figures([
    ["Files", formatCount(result.files), result.format],
    ["Variables", formatCount(result.variables)],
    ["Passed a checksum", formatCount(result.checksum_good)],
    ["Have no checksum", formatCount(result.no_checksum)],
    ["Other good checksums", formatCount(result.other_checksums)],
  ]);
  return [
    ok
      ? callout(complete ? "good" : "warn", clean, unproven)
      : callout("bad", `${plural(problems.length, "problem")} found`),
    result.format && h("section.card", { "aria-label": "Summary" }, totals),
    notes(result),
    !ok && card("Problems", null, table("Problems", problemColumns, problems)),
    skipped.length > 0 && card("Skipped", null, table("Skipped", skippedColumns, skipped)),
  ];
}
