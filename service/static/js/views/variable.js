// One variable. Its slice, which is in the address, drives the heat map, values and download.

import { apiUrl } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { download } from "../core/download.js";
import { formatShape, formatSize } from "../core/format.js";
import { amend, currentRoute, parentOf } from "../core/route.js";
import { Plane, isNumeric } from "../data/plane.js";
import { fixedAt, formatSlice, parseSlice } from "../data/slices.js";
import { heatmap } from "../widgets/heatmap.js";
import { badge, card, form, input, linkButton } from "../widgets/parts.js";
import { statistics } from "../widgets/statistics.js";
import { empty, failure, loading, successive } from "../widgets/status.js";
import { valueWindow } from "../widgets/values.js";

export function variablePanel(uri, variable, signal) {
  const { name, shape, dtype, nbytes } = variable;
  const sliced = h("div.stack");
  const nextSignal = successive(signal);
  const numeric = isNumeric(dtype);
  const facts = h(
    "div.row",
    [formatShape(shape), dtype, formatSize(nbytes)].map((fact) => badge(fact)),
  );
  const actions = h(
    "div.row",
    numeric && linkButton("Plot over steps", "scan", { uri: parentOf(uri) ?? uri, name }),
    button("Overview", () => amend({ name: null, slice: null })),
  );
  return {
    content: [
      h("div.heading", h("div.stack.tight", h("h2.name", name || '""'), facts), actions),
      numeric && shape.length > 0 && statistics(uri, variable, signal),
      sliced,
      downloads(uri, variable, signal),
    ],
    update: (params) => fill(sliced, slice(uri, variable, params.get("slice") ?? "", nextSignal())),
  };
}

function slice(uri, variable, text, signal) {
  const { shape, dtype } = variable;
  const chooser = form(
    "form.row",
    (fields) => amend({ slice: fields.slice }),
    input("slice", text, { "aria-label": "Slice", placeholder: "Slice, such as 0:64, ::2" }),
    h("button", "Apply"),
    text && button("Whole", () => amend({ slice: null })),
  );
  let axes;
  try {
    axes = parseSlice(text, shape);
  } catch ({ message }) {
    return card("Slice", chooser, failure({ title: "That slice does not fit", message }));
  }
  if (axes.some(({ count }) => !count))
    return card("Slice", chooser, empty("There are no values."));

  const plane = new Plane(uri, variable, axes);
  const values = valueWindow(plane, signal);
  if (!shape.length) return values.element;
  const pick = (positions) => {
    values.goTo(positions);
    values.element.scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  const draws = isNumeric(dtype) && plane.shown.length > 0;
  const picture = draws && loading("Sampling", signal, (own) => heatmap(plane, own, pick));
  return [card(draws ? "Heat map" : "Slice", chooser, steppers(plane), picture), values.element];
}

/** A number box for each axis that the plane does not show. */
function steppers({ all, shown, variable }) {
  const stepper = (size, at) => {
    if (shown.includes(at) || size < 2) return null;
    const onchange = ({ target }) => {
      if (!target.reportValidity()) return;
      amend({ slice: formatSlice(all.with(at, fixedAt(target.valueAsNumber))) });
    };
    const range = { type: "number", required: true, min: 0, max: Number(size) - 1, onchange };
    return h("label.check", `Axis ${at}`, input(`axis${at}`, all[at].start, range), `of ${size}`);
  };
  const boxes = variable.shape.map(stepper).filter(Boolean);
  return boxes.length > 0 && h("div.row.fields", boxes);
}

function downloads(uri, { name, dtype }, signal) {
  const status = h("div");
  const nextSignal = successive(signal);
  const save = (format) => {
    const url = apiUrl("tensor", { uri, name, slice: currentRoute().params.get("slice"), format });
    const run = async (own, onProgress) => {
      const file = await download(url, `tensor.${format}`, own, onProgress);
      return h("p.muted", { role: "status" }, `${file} is in your downloads.`);
    };
    fill(status, loading("Downloading", nextSignal(), run));
  };
  fill(status, h("p.muted", "The whole variable, or the slice if one is set."));
  const formats = dtype === "string" ? ["json"] : ["npy", "safetensors", "raw", "json"];
  return card(
    "Download",
    formats.map((format) => button(format, () => save(format))),
    status,
  );
}
