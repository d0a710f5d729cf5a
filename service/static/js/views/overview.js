// A checkpoint as a whole: its model, notes, where the bytes go, dtypes, metadata and files.

import { fill, h } from "../core/dom.js";
import { formatCount, formatShare, formatSize } from "../core/format.js";
import { isModelView, parentOf } from "../core/route.js";
import { baseChooser } from "../widgets/base-chooser.js";
import { metadata } from "../widgets/metadata.js";
import { modelCard } from "../widgets/model-card.js";
import { notes } from "../widgets/notes.js";
import { card, linkButton } from "../widgets/parts.js";
import { loading, successive } from "../widgets/status.js";
import { table } from "../widgets/table.js";
import { treemap } from "../widgets/treemap.js";

/** `summarize(signal)` resolves to the document of /checkpoint. The treemap does not wait for it. */
export function overview(opened, summarize, signal) {
  const [picture, details] = [h("div"), h("div.stack")];
  const nextSignal = successive(signal);
  const top = loading("Counting the parameters", signal, async (own) => {
    const summary = await summarize(own);
    fill(details, detailCards(opened, summary, own));
    return [
      modelCard(summary),
      notes(summary, (note) => waysOn(opened, summary, note)),
      (summary.is_adapter || opened.base) && baseChooser(opened.base),
    ];
  });
  top.classList.add("overview-top");
  return {
    content: [top, picture, details],
    update: (params) => fill(picture, treemap(opened, params, nextSignal())),
  };
}

/** Links to what a note speaks of: the whole of which this is a part, or the model view. */
function waysOn(opened, { whole, caveats }, note) {
  const { uri } = opened;
  if (whole && note === caveats.at(-1)) {
    const open = linkButton("Open the whole model", "checkpoint", { ...opened, uri: whole });
    return h("div.row", open, linkButton("Show the folder", "files", { uri: parentOf(uri) }));
  }
  if (isModelView(opened) || !note.includes("--view model")) return null;
  return h("div.row", linkButton("Show the model view", "checkpoint", { uri, view: "model" }));
}

function detailCards(opened, summary, signal) {
  const fileColumn = { title: "Address", cell: (file) => h("span.name", file) };
  const hasMetadata = Object.keys(summary.metadata).length > 0;
  return [
    summary.dtypes.length > 0 && card("Dtypes", null, dtypeTable(summary)),
    hasMetadata && card("Metadata", null, metadata(opened, summary.metadata, signal)),
    card("Files", null, table("Files", [fileColumn], summary.files)),
  ];
}

function dtypeTable({ dtypes, nbytes }) {
  const columns = [
    { title: "Dtype", cell: ({ dtype }) => h("code", dtype) },
    { title: "Variables", numeric: true, minor: true, cell: (row) => formatCount(row.variables) },
    { title: "Elements", numeric: true, cell: ({ parameters }) => formatCount(parameters) },
    { title: "Size", numeric: true, cell: (row) => formatSize(row.nbytes) },
    { title: "Share", numeric: true, cell: (row) => formatShare(row.nbytes, nbytes) },
  ];
  return table("Dtypes", columns, dtypes);
}
