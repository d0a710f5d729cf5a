// Steps through a slice's NaN, or its Inf. The service looks for them, and sends only indexes.

import { button, fill, h } from "../core/dom.js";
import { formatCount, formatShape } from "../core/format.js";
import { loading, successive } from "./status.js";

export const NON_FINITE = new Map([
  ["nan", "NaN"],
  ["inf", "Inf"],
]);

/** Gives `{element, first(kind)}`. `onFound` gets the variable's own index of each. */
export function finder(slice, counted, signal, onFound) {
  const nextSignal = successive(signal);
  const status = h("div.finding");
  const buttons = new Map(
    [...NON_FINITE].map(([kind, label]) => [kind, button(`Next ${label}`, () => go(kind))]),
  );
  const element = h("div.row.finder", { hidden: true }, [...buttons.values()], status);
  // For each kind: its total, how many were visited, those found ahead, and where to search next.
  const walks = new Map();

  async function step(kind, own, onProgress) {
    let walk = walks.get(kind);
    if (!walk?.ahead.length) {
      const start = walk?.start ?? 0; // After the last comes the first again.
      const { found, next_start } = await slice.findNonFinite({ kind, start }, own, onProgress);
      const total = (await counted)[kind];
      own.throwIfAborted();
      walk = { total, visited: start ? walk.visited : 0, ahead: found, start: next_start };
      walks.set(kind, walk);
    }
    const { index, value } = walk.ahead.shift();
    onFound(index);
    buttons.get(kind).focus({ preventScroll: true });
    const place = `${formatCount(++walk.visited)} of ${formatCount(walk.total)}`;
    return h("p", { role: "status" }, `${value} at ${formatShape(index)}, ${place}`);
  }

  function go(kind) {
    const search = (own, onProgress) => step(kind, own, onProgress);
    fill(status, loading(`Looking for ${NON_FINITE.get(kind)}`, nextSignal(), search));
  }

  function first(kind) {
    walks.delete(kind);
    element.scrollIntoView({ block: "nearest" });
    go(kind);
  }

  counted.then((stats) => {
    element.hidden = !stats.nan && !stats.inf;
    for (const [kind, control] of buttons) control.hidden = !stats[kind];
  });
  return { element, first };
}
