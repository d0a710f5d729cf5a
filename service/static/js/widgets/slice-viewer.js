// The heat map and the values of a slice, one plane at a time.

import { fill, h } from "../core/dom.js";
import { amend } from "../core/route.js";
import { canBeNonFinite, isNumeric } from "../data/elements.js";
import { Plane } from "../data/plane.js";
import { fixedAt, formatSlice } from "../data/slices.js";
import { finder } from "./finder.js";
import { heatmap } from "./heatmap.js";
import { card, input } from "./parts.js";
import { loading, successive } from "./status.js";
import { valueWindow } from "./values.js";

/**
 * Gives `{element, slice, seek(kind)}`, where `seek` goes to the first "nan" or "inf".
 * `counted` resolves to the slice's statistics, if they are ever computed.
 */
export function sliceViewer(slice, chooser, counted, signal) {
  const { variable } = slice;
  const element = h("div.stack");
  const nextSignal = successive(signal);
  const search = counted && canBeNonFinite(variable) && finder(slice, counted, signal, goTo);
  let plane, values;

  function draw(index) {
    const own = nextSignal();
    plane = new Plane(slice, index);
    values = valueWindow(plane, own, search && search.element);
    const draws = isNumeric(variable) && plane.shown.length > 0;
    // A picture that comes late would push a value that was gone to off the screen.
    const sample = (its) => heatmap(plane, counted, its, values.goTo).finally(values.reveal);
    const picture = draws && loading("Sampling", own, sample);
    const above = card(draws ? "Heat map" : "Slice", chooser, steppers(plane), picture);
    fill(element, variable.shape.length > 0 && above, values.element);
  }

  function goTo(index) {
    if (!plane.positionsAt(index)) draw(index);
    values.goTo(plane.positionsAt(index));
  }

  draw();
  return { element, slice, seek: (kind) => search.first(kind) };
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
