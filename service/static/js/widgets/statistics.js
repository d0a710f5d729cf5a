// The statistics and histogram of a whole variable.

import { work } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { formatCount, formatNumber, formatShare, formatSize } from "../core/format.js";
import { histogram } from "./histogram.js";
import { card, figures } from "./parts.js";
import { empty, loading } from "./status.js";

const BINS = 80;
// Every value is read. A click in the tree should not fetch gigabytes from a bucket.
const MOST_BYTES_UNASKED = 256e6;

export function statistics(uri, { name, nbytes }, signal) {
  const body = h("div");
  const compute = async (own, onProgress) => {
    const query = { uri, name, histogram: true, bins: BINS };
    const { variables, skipped } = await work("stats", query, own, onProgress);
    return variables.length ? report(variables[0]) : empty(skipped[0].reason);
  };
  const start = () => fill(body, loading("Reading every value", signal, compute));
  if (nbytes <= MOST_BYTES_UNASKED) start();
  else fill(body, empty(`This reads all ${formatSize(nbytes)}.`, button("Compute", start)));
  return card("Statistics", null, body);
}

function report(stats) {
  const measure = (label, key) => [label, formatNumber(stats[key], 4)];
  const tally = (label, key, tone) => {
    const count = stats[key];
    return [
      label,
      formatCount(count),
      count > 0 && formatShare(count, stats.size),
      count > 0 && tone,
    ];
  };
  const entries = [
    measure("Min", "min"),
    measure("Max", "max"),
    measure("Mean", "mean"),
    measure("Std", "std"),
    measure("L2 norm", "l2"),
    tally("Zeros", "zeros"),
    tally("NaN", "nan", "bad"),
    tally("Inf", "inf", "bad"),
  ];
  const hasFinite = stats.histogram?.counts.some(Boolean);
  return [h("div.compact", figures(entries)), hasFinite && histogram(stats.histogram)];
}
