// The numbers themselves: a window that moves over a plane.

import { button, fill, h } from "../core/dom.js";
import { digitsToTellApart } from "../core/format.js";
import { formatElement, isNumeric, magnitude, remarkOn } from "../data/elements.js";
import { indexAt, narrowed } from "../data/slices.js";
import { card, checkbox } from "./parts.js";
import { loading, successive } from "./status.js";

const ROWS = 12;
const COLUMNS = 8;
const JUST_INTO_VIEW = { block: "nearest", inline: "nearest" };
const LEAST_DIGITS = 5;
const LONGEST_TEXT = 4000;

/** Gives `{element, goTo(positions), reveal()}`. `above` is put before the values. */
export function valueWindow(plane, signal, above) {
  const { axes, variable } = plane;
  const numeric = isNumeric(variable);
  const width = numeric ? COLUMNS : 1;
  const sizes = axes.length === 2 ? [ROWS, COLUMNS] : axes.map(() => ROWS * width);
  const nextSignal = successive(signal);
  const body = h("div");
  const digits = checkbox("All digits", "digits", false, { onchange: () => goTo(...latest) });
  let latest;
  let origin = axes.map(() => 0);

  const pager = (symbol, label, axis, by) => {
    const target = () => origin.with(axis, origin[axis] + by * sizes[axis]);
    const canGo = () => target()[axis] >= 0 && target()[axis] < axes[axis].count;
    const element = button(symbol, () => canGo() && goTo(target()), { "aria-label": label });
    return axes[axis]?.count > sizes[axis] && { element, canGo };
  };
  const pagers = [
    pager("↑", "Previous rows", 0, -1),
    pager("↓", "Next rows", 0, 1),
    pager("←", "Previous columns", 1, -1),
    pager("→", "Next columns", 1, 1),
  ].filter(Boolean);

  function goTo(positions, marks = false) {
    latest = [positions, marks];
    origin = positions.map((position, at) => position - (position % sizes[at]));
    const parts = axes.map((axis, at) => narrowed(axis, origin[at], sizes[at]));
    const marked = parts.reduce(
      (cell, part, at) => cell * part.count + positions[at] - origin[at],
      0,
    );
    // Not `disabled`, which would drop the focus at the last page.
    for (const { element, canGo } of pagers) element.ariaDisabled = !canGo();
    const read = async (own) => {
      const values = await plane.read(parts, own);
      reveal();
      return grid(parts, values, marks ? marked : null);
    };
    body.style.minHeight = `${body.offsetHeight}px`;
    fill(body, loading("Reading values", nextSignal(), read));
  }

  function reveal() {
    requestAnimationFrame(() => body.querySelector(".marked")?.scrollIntoView(JUST_INTO_VIEW));
  }

  function grid(parts, values, marked) {
    const columns = parts[1]?.count ?? Math.min(width, values.length);
    const shown = numeric && axes.length && !digits.control.checked ? digitsFor(values) : undefined;
    const cell = (value, at) => {
      const [exact, short] = [text(value), text(value, shown)];
      const isBad = numeric && /NaN|Inf/.test(exact);
      const kind = [numeric ? "number" : "text", isBad && "bad", at === marked && "marked"];
      const title = numeric && `${plane.indexOf(parts, at)} = ${exact}`;
      return h(
        "td",
        { class: kind.filter(Boolean).join(" "), title },
        numeric ? short : h("span", short),
      );
    };
    const cells = values.map(cell);
    if (!parts.length) return h("div.table.values", h("table", h("tbody", h("tr", cells))));
    const rows = [];
    for (let at = 0; at < cells.length; at += columns) {
      const index = indexAt(parts[0], parts[1] ? at / columns : at);
      rows.push(h("tr", h("th.number", { scope: "row" }, index), cells.slice(at, at + columns)));
    }
    const titles = Array.from({ length: columns }, (_, at) => {
      const offset = at * parts[0].step;
      const title = parts[1] ? indexAt(parts[1], at) : `${offset < 0 ? "" : "+"}${offset}`;
      return h("th.number", { scope: "col" }, title);
    });
    const head = columns > 1 || parts[1] ? h("thead", h("tr", h("td"), titles)) : null;
    return h("div.table.values", h("table", head, h("tbody", rows)));
  }

  function text(value, shown) {
    const whole = formatElement(value, variable, shown);
    if (whole.length <= LONGEST_TEXT) return whole;
    return `${whole.slice(0, LONGEST_TEXT)}… (download it for the rest)`;
  }

  goTo(origin);
  const tools = [numeric && axes.length > 0 && digits, pagers.map(({ element }) => element)];
  const remark = remarkOn(variable);
  const element = card("Values", tools, above, body, remark && h("small.muted", remark));
  return { element, reveal, goTo: (positions) => goTo(positions, true) };
}

/** Enough digits that values which differ a little do not all look like one round number. */
function digitsFor(values) {
  const finite = values.map(magnitude).filter(Number.isFinite);
  return digitsToTellApart([Math.min(...finite), Math.max(...finite)], LEAST_DIGITS);
}
