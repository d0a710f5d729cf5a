// How a variable's finite values are spread.

import { fill, h, keys } from "../core/dom.js";
import { digitsToTellApart, formatNumber, formatShare, plural } from "../core/format.js";
import { isIntegral } from "../data/elements.js";
import { checkbox } from "./parts.js";

const QUARTERS = [0, 0.25, 0.5, 0.75, 1];
const MOST_LABELLED_BINS = 12;
const MOST_TICK_LETTERS = 45; // What fits across a phone.

export function histogram({ edges, counts }, variable) {
  const axis = (isIntegral(variable) ? integerAxis : realAxis)(edges, variable);
  const total = counts.reduce((sum, count) => sum + count, 0);
  const most = Math.max(...counts);
  const readout = h("p.readout", { "aria-live": "polite" });
  const bins = counts.map((_, at) => h("div", { onpointerenter: () => point(at) }, h("i")));
  let current = counts.indexOf(most);

  function point(at) {
    bins[current].classList.remove("current");
    current = Math.max(0, Math.min(at, bins.length - 1));
    bins[current].classList.add("current");
    const range = [...new Set(axis.endsOf(current))].join(" to ");
    const count = counts[current];
    fill(
      readout,
      `${axis.quantity ?? ""}${range}: ${plural(count, "value")}, ${formatShare(count, total)}`,
    );
  }

  function draw(isLogarithmic) {
    const scale = isLogarithmic ? Math.log1p : Number;
    counts.forEach((count, at) => {
      // A lone outlier must still show.
      const height = count ? `max(2px, ${(100 * scale(count)) / scale(most)}%)` : "0";
      bins[at].firstChild.style.height = height;
    });
  }

  draw(false);
  point(current);
  const bars = h(
    "div.histogram",
    {
      role: "group",
      tabindex: 0,
      "aria-label": "Histogram. Arrow keys move between bins.",
      onkeydown: keys({
        ArrowLeft: () => point(current - 1),
        ArrowRight: () => point(current + 1),
      }),
    },
    bins,
  );
  const onchange = (event) => draw(event.target.checked);
  return [
    bars,
    ticks(axis.ticks),
    h("div.row.spread", readout, checkbox("Log scale", "log", false, { onchange })),
  ];
}

/** An axis has `endsOf(bin)`, and `ticks` as `[share of the width, label]`. */
function realAxis(edges, { kind }) {
  const [low, high] = [edges[0], edges.at(-1)];
  const shares = low === high ? [0.5] : edges.length > QUARTERS.length ? QUARTERS : [0, 1];
  const values = shares.map((share) => low * (1 - share) + high * share);
  const [coarse, fine] = [digitsToTellApart(values, 3), digitsToTellApart(edges, 5)];
  return {
    quantity: kind === "complex" ? "Magnitude " : null,
    endsOf: (bin) => [edges[bin], edges[bin + 1]].map((edge) => formatNumber(edge, fine)),
    ticks: shares.map((share, at) => [share, formatNumber(values[at], coarse)]),
  };
}

/** A bin holds the integers from its edge to just before the next. */
function integerAxis(edges, { kind }) {
  const last = edges.length - 2;
  const spell = (integer) => String(kind === "bool" ? Boolean(integer) : integer);
  const endsOf = (bin) => [BigInt(edges[bin]), BigInt(edges[bin + 1]) - 1n].map(spell);
  const isSingle = new Set(endsOf(0)).size === 1;
  const spread = new Set(QUARTERS.map((share) => Math.round(share * last)));
  const labelled = last < MOST_LABELLED_BINS ? [...Array(last + 1).keys()] : [...spread];
  const tick = (bin) =>
    !isSingle && bin === last
      ? [1, endsOf(bin)[1]]
      : [(bin + (isSingle ? 0.5 : 0)) / (last + 1), endsOf(bin)[0]];
  return { endsOf, ticks: labelled.map(tick) };
}

function ticks(all) {
  const isCrowded = all.map(([, label]) => label).join("").length > MOST_TICK_LETTERS;
  // Each is moved back by its own share, so that those at the ends stay inside.
  const tick = ([share, label]) =>
    h("span", { style: { left: `${100 * share}%`, translate: `${-100 * share}%` } }, label);
  return h("div.ticks", (isCrowded ? [all[0], all.at(-1)] : all).map(tick));
}
