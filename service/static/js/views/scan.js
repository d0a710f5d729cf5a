// A run: every checkpoint below a folder in step order, and where it first went bad.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { link, nameOf, openedBy } from "../core/route.js";
import { weightsOf } from "../data/runs.js";
import { keptWork } from "../widgets/kept-work.js";
import { notes } from "../widgets/notes.js";
import { heading, viewSwitch } from "../widgets/parts.js";
import { field, isOn, option, workForm } from "../widgets/work-form.js";
import { scanFindings } from "./scan-findings.js";
import { scanPlots } from "./scan-plots.js";
import { scanTable } from "./scan-table.js";

export function scanView(params, signal) {
  const opened = openedBy(params);
  const [finite, drift] = [isOn(params, "finite"), isOn(params, "drift")];
  const asked = { ...opened, finite, drift, name: params.get("name") || null };
  const suggestions = h("datalist", { id: "names" });
  const chooser = workForm(
    "scan",
    opened,
    h(
      "div.row.fields",
      field("Follow a variable", "name", params, {
        list: "names",
        placeholder: "A name or a glob",
      }),
      option("Plot drift and loss", "drift", params),
      option("Find the first NaN or Inf", "finite", params),
      h("button.primary", { id: "scan" }, "Scan"),
    ),
    suggestions,
  );
  const result = keptWork("Scanning", "scan", asked, signal, (scan, own) => {
    const links = linksFor(opened);
    const readable = weightsOf(scan.checkpoints)[0]?.findLast(({ error }) => !error);
    if (readable) suggest(suggestions, links.opens(readable), own);
    return [
      scanFindings(scan, asked, links),
      notes(scan),
      scanPlots(scan, params, links, own),
      scanTable(scan, links),
    ];
  });
  const subtitle = "Every checkpoint below this folder, in step order.";
  const top = heading(nameOf(opened.uri), subtitle, viewSwitch(opened));
  return { title: "Scan", content: [top, chooser, result] };
}

/** The ways out of a scan, which keep its view. */
function linksFor({ view, base }) {
  // An optimizer's file is no adapter, and would refuse a base.
  const isState = ({ step, series }) => step !== null && series === null;
  const opens = (row) => ({ uri: row.uri, view, base: isState(row) ? null : base });
  return {
    opens,
    to: (row, name) => link("checkpoint", { ...opens(row), name }),
    compare: (a, b) => link("diff", { a, b, view, base }),
  };
}

/** Suggestions are a convenience: the scan stands without them. */
function suggest(list, opened, signal) {
  const choice = ({ name }) => h("option", { value: name });
  get("variables", opened, signal).then(
    ({ variables }) => fill(list, variables.map(choice)),
    () => fill(list),
  );
}
