// Says what a heat map leaves out, so that a picture of a sample never passes for a clean whole.

import { fill, h } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { Problem } from "../core/problems.js";
import { canBeNonFinite } from "../data/elements.js";
import { sizeOf } from "../data/selection.js";
import { NON_FINITE } from "./finder.js";

const MOST_MARKED = 1000;

/** `drawn` counts the picture's values. `onFound` gets the plane's NaN and Inf, to mark them. */
export function coverage(plane, drawn, counted, signal, onFound) {
  const { slice } = plane;
  if (drawn === slice.size) return null;
  const isSample = drawn < sizeOf(plane.axes);
  const hasOtherPlanes = sizeOf(plane.axes) < slice.size;
  const part = hasOtherPlanes ? `${isSample ? "A sample of one" : "One"} plane` : "A sample";
  const element = h("p.coverage", { role: "status" });

  function say(tone, ...more) {
    element.className = `coverage ${tone}`;
    fill(element, `${part}: ${formatCount(drawn)} of ${plural(slice.size, "value")}. `, more);
  }

  async function conclude(stats) {
    const present = [...NON_FINITE].filter(([kind]) => stats[kind] > 0);
    if (!present.length) return say("", "There is no NaN or Inf in the rest either.");
    const counts = present.map(([kind, label]) => `${formatCount(stats[kind])} ${label}`);
    const total = `In all: ${counts.join(" and ")}. `;
    say("bad", total, "Some may not show here.");
    if (!isSample) return;
    const options = { slice: plane.sliceWith(plane.axes), limit: MOST_MARKED };
    const { found, next_start } = await slice.findNonFinite(options, signal);
    onFound(found);
    const where = hasOtherPlanes ? " in this plane" : "";
    const marked = next_start === null ? "Each" : `Each of the first ${formatCount(MOST_MARKED)}`;
    say("bad", total, found.length ? `${marked}${where} is marked.` : "None is in this plane.");
  }

  if (!canBeNonFinite(plane.variable)) say("");
  else {
    say("warn", "The rest may hold NaN or Inf, which the statistics would count.");
    // If the search fails, what is said already stays true.
    counted.then(conclude).catch((error) => {
      if (!signal.aborted && !(error instanceof Problem)) reportError(error);
    });
  }
  return element;
}
