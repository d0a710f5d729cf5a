// A checkpoint as a whole: totals, where the bytes go, dtypes, metadata and files.

import { fill, h } from "../core/dom.js";
import { formatCompact, formatCount, formatShare, formatSize, plural } from "../core/format.js";
import { metadata } from "../widgets/metadata.js";
import { card, figures } from "../widgets/parts.js";
import { notes } from "../widgets/notes.js";
import { empty, successive } from "../widgets/status.js";
import { table } from "../widgets/table.js";
import { treemap } from "../widgets/treemap.js";

export function overview(uri, summary, root, signal) {
  const picture = h("div");
  const nextSignal = successive(signal);
  const { format, files, parameters, nbytes } = summary;
  const inFull = (count) => count >= 1e5 && formatCount(count);
  const totals = figures([
    ["Format", format, plural(files.length, "file")],
    ["Parameters", formatCompact(parameters), inFull(parameters)],
    ["Size", formatSize(nbytes), plural(nbytes, "byte")],
    ["Variables", formatCount(summary.variables), plural(summary.dtypes.length, "dtype")],
  ]);
  const fileColumn = { title: "Address", cell: (file) => h("span.name", file) };
  const hasMetadata = Object.keys(summary.metadata).length > 0;
  return {
    content: [
      h("section.card", { "aria-label": "Summary" }, totals),
      notes(summary),
      nbytes > 0 ? picture : empty("No values are stored here."),
      summary.dtypes.length > 0 && card("Dtypes", null, dtypeTable(summary)),
      hasMetadata && card("Metadata", null, metadata(uri, summary.metadata, signal)),
      card("Files", null, table("Files", [fileColumn], files)),
    ],
    update: (params) => fill(picture, treemap(root, params.get("zoom") ?? "", nextSignal())),
  };
}

function dtypeTable({ dtypes, nbytes }) {
  const columns = [
    { title: "Dtype", cell: ({ dtype }) => h("span.name", dtype) },
    { title: "Variables", numeric: true, cell: ({ variables }) => formatCount(variables) },
    { title: "Parameters", numeric: true, cell: ({ parameters }) => formatCount(parameters) },
    { title: "Size", numeric: true, cell: (row) => formatSize(row.nbytes) },
    { title: "Share", numeric: true, cell: (row) => formatShare(row.nbytes, nbytes) },
  ];
  return table("Dtypes", columns, dtypes);
}
