// The statistics and histogram of a slice, or of the whole variable.

import { work } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import {
  digitsToTellApart,
  formatCount,
  formatNumber,
  formatShare,
  formatSize,
  plural,
} from "../core/format.js";
import { NON_FINITE } from "./finder.js";
import { histogram } from "./histogram.js";
import { card, figures } from "./parts.js";
import { empty, loading } from "./status.js";

const BINS = 80;
// Every value is read. A click in the tree should not fetch gigabytes from a bucket.
const MOST_BYTES_UNASKED = 256e6;

/**
 * Gives `{element, show(slice, signal)}`. `show` resolves to the slice's statistics once they are
 * computed, which may be never. `onSeek(slice, kind)` is asked to go to a "nan" or an "inf".
 */
export function statistics(whole, signal, onSeek) {
  const tools = h("div.row");
  const body = h("div");
  let kept = null; // The whole is measured once, however many slices are tried.
  const ofWhole = () => (kept ??= measurement(whole, signal, onSeek));

  function show(slice, own) {
    const ofSlice = slice && !slice.isWhole ? measurement(slice, own, onSeek) : null;
    const choice = (label, chosen) =>
      button(label, (event) => choose(event.target, chosen()), { class: "chip" });
    const choices = ofSlice
      ? [choice("Slice", () => ofSlice), choice("Whole variable", ofWhole)]
      : [];
    function choose(pressed, { element, counted }) {
      for (const each of choices) each.ariaPressed = each === pressed;
      body.style.minHeight = `${body.offsetHeight}px`; // Or all that is below would jump.
      counted.then(() => element.isConnected && (body.style.minHeight = ""));
      fill(body, element);
    }
    const first = ofSlice ?? ofWhole();
    fill(tools, choices);
    choose(choices[0], first);
    return first.counted;
  }

  return { element: card("Statistics", tools, body), show };
}

function measurement(slice, signal, onSeek) {
  const element = h("div.stack.tight");
  const part = slice.isWhole ? "the whole variable" : `the slice [${slice.text}]`;
  const magnitudes = slice.variable.kind === "complex" ? ", by magnitude" : "";
  const scope = h("p.muted.scope", `Of ${part}: ${plural(slice.size, "value")}${magnitudes}.`);
  const counted = new Promise((resolve) => {
    const compute = async (own, onProgress) => {
      const query = {
        ...slice.query,
        slice: slice.isWhole ? null : slice.query.slice,
        histogram: true,
        bins: BINS,
        whole_bins: true,
      };
      const [stats] = (await work("stats", query, own, onProgress)).variables;
      resolve(stats);
      return report(stats, slice.variable, (kind) => onSeek(slice, kind));
    };
    const start = () => fill(element, scope, loading("Reading every value", signal, compute));
    const cost = `This reads ${slice.isWhole ? "all" : "up to"} ${formatSize(Math.ceil(slice.nbytes))}.`;
    if (slice.nbytes <= MOST_BYTES_UNASKED) start();
    else fill(element, scope, empty(cost, button("Compute", start)));
  });
  return { element, counted };
}

function report(stats, variable, onSeek) {
  const hasFinite = stats.nan + stats.inf < stats.size;
  const digits = digitsToTellApart([stats.min, stats.mean, stats.max], 4);
  const measure = (label, value, shown) => [label, hasFinite ? formatNumber(value, shown) : "–"];
  const tally = (label, count, tone) => [
    label,
    formatCount(count),
    count > 0 && formatShare(count, stats.size),
    count > 0 && tone,
  ];
  const entries = [
    measure("Min", stats.min, digits),
    measure("Max", stats.max, digits),
    measure("Mean", stats.mean, digits),
    measure("Std", stats.std, 4),
    measure("L2 norm", stats.l2, 4),
    tally("Zeros", stats.zeros),
    tally("NaN", stats.nan, "bad"),
    tally("Inf", stats.inf, "bad"),
  ];
  const seekers = [...NON_FINITE]
    .filter(([kind]) => stats[kind] > 0)
    .map(([kind, label]) => button(`Go to ${label}`, () => onSeek(kind)));
  const leftOut = h("small.muted", "The other figures and the histogram leave these out.");
  return [
    h("div.compact", figures(entries)),
    seekers.length > 0 && h("div.row", seekers, hasFinite && leftOut),
    hasFinite && histogram(stats.histogram, variable),
  ];
}
