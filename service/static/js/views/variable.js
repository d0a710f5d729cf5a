// One variable. Its slice, which is in the address, drives its statistics, values and download.

import { button, fill, h } from "../core/dom.js";
import { formatShape, formatSize } from "../core/format.js";
import { amend } from "../core/route.js";
import { isNumeric } from "../data/elements.js";
import { runOf } from "../data/runs.js";
import { Selection } from "../data/selection.js";
import { downloads } from "../widgets/downloads.js";
import { notes } from "../widgets/notes.js";
import { badge, card, form, input, linkButton } from "../widgets/parts.js";
import { sliceViewer } from "../widgets/slice-viewer.js";
import { statistics } from "../widgets/statistics.js";
import { empty, failure, successive } from "../widgets/status.js";

/** `variable` is the document that `/variable` gives. */
export function variablePanel(opened, variable, signal) {
  const { name, shape, dtype, nbytes } = variable;
  const sliced = h("div.stack");
  const nextSignal = successive(signal);
  const numeric = isNumeric(variable);
  const hasStatistics = numeric && shape.length > 0 && !shape.includes(0);
  const measures = hasStatistics && statistics(new Selection(opened, variable, ""), signal, seek);
  let viewer = null;
  let sought = null;

  function seek(slice, kind) {
    if (slice.text === viewer?.slice.text) return viewer.seek(kind);
    // The statistics are of the whole, so what they counted may lie outside the slice.
    sought = kind;
    amend({ slice: null });
  }

  function show(text, own) {
    const chooser = sliceChooser(text);
    let slice = null;
    let instead = null;
    try {
      slice = new Selection(opened, variable, text);
      if (!slice.size) instead = empty("There are no values.");
    } catch ({ message }) {
      instead = failure({ title: "That slice does not fit", message });
    }
    const counted = measures && measures.show(instead ? null : slice, own);
    viewer = instead ? null : sliceViewer(slice, chooser, counted, own);
    return instead ? card("Slice", chooser, instead) : [viewer.element, downloads(slice, own)];
  }

  function update(params) {
    fill(sliced, show(params.get("slice") ?? "", nextSignal()));
    if (sought) viewer?.seek(sought);
    sought = null;
  }

  const facts = h(
    "div.row",
    [formatShape(shape), dtype, formatSize(nbytes)].map((fact) => badge(fact)),
  );
  const run = { ...opened, uri: runOf(opened.uri) };
  const actions = h(
    "div.row",
    numeric && linkButton("Plot over steps", "scan", { ...run, name }),
    button("Overview", () => amend({ name: null, slice: null })),
  );
  const heading = h(
    "div.heading",
    h("div.stack.tight", h("h2.name", name || '""'), facts),
    actions,
  );
  return { content: [heading, notes(variable), measures && measures.element, sliced], update };
}

function sliceChooser(text) {
  return form(
    "form.row",
    (fields) => amend({ slice: fields.slice }),
    input("slice", text, { "aria-label": "Slice", placeholder: "Slice, such as 0:64, ::2" }),
    h("button", "Apply"),
    text && button("Whole", () => amend({ slice: null })),
  );
}
