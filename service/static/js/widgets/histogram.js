// How a variable's finite values are spread.

import { fill, h, keys } from "../core/dom.js";
import { formatNumber, formatShare, plural } from "../core/format.js";
import { checkbox } from "./parts.js";

export function histogram({ edges, counts }) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  const most = Math.max(...counts);
  const readout = h("p.readout", { "aria-live": "polite" });
  const bins = counts.map((_, at) => h("div", { onpointerenter: () => point(at) }, h("i")));
  let current = counts.indexOf(most);

  function point(at) {
    bins[current].classList.remove("current");
    current = Math.max(0, Math.min(at, bins.length - 1));
    bins[current].classList.add("current");
    const range = `${formatNumber(edges[current])} to ${formatNumber(edges[current + 1])}`;
    const count = counts[current];
    fill(readout, `${range}: ${plural(count, "value")}, ${formatShare(count, total)}`);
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
  const [low, high] = [Number(edges[0]), Number(edges.at(-1))];
  const tick = (share) => h("span", formatNumber(low * (1 - share) + high * share, 3));
  const onchange = (event) => draw(event.target.checked);
  return [
    bars,
    h("div.ticks", [0, 0.25, 0.5, 0.75, 1].map(tick)),
    h("div.row.spread", readout, checkbox("Log scale", "log", false, { onchange })),
  ];
}
