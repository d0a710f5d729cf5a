// A sortable table that draws its rows a batch at a time.

import { button, fill, h } from "../core/dom.js";
import { naturally } from "../data/names.js";
import { setLeft } from "./parts.js";

const BATCH = 200;

/**
 * A column is `{title, cell(row), key(row), numeric, minor}`. One with a `key` can be sorted by,
 * and a `minor` one gives way on a phone.
 * `state` keeps `sort` (a title, after "-" if it descends) and the count of rows `shown`.
 */
export function table(label, columns, rows, { state = {}, onSort } = {}) {
  const body = h("tbody");
  const more = button("", () => showUpTo(body.rows.length + BATCH), { class: "more" });
  const headers = columns.map((column) => {
    const title = column.key ? button(column.title, () => sortBy(column)) : column.title;
    return h("th", { scope: "col", class: classOf(column) }, title);
  });
  let ordered = rows;

  function showUpTo(count) {
    state.shown = count;
    for (const row of ordered.slice(body.rows.length, count)) {
      const cell = (column) => h("td", { class: classOf(column) }, [column.cell(row)]);
      body.append(h("tr", columns.map(cell)));
    }
    setLeft(more, rows.length - body.rows.length);
  }

  function sortBy({ title, numeric }) {
    const descends = state.sort === title || (numeric && state.sort !== `-${title}`);
    state.sort = descends ? `-${title}` : title;
    onSort?.(state.sort);
    draw(BATCH);
  }

  function draw(count) {
    columns.forEach(({ title, key, numeric }, at) => {
      const sign = key && { [title]: 1, [`-${title}`]: -1 }[state.sort];
      if (sign !== 1 && sign !== -1) return headers[at].removeAttribute("aria-sort");
      headers[at].setAttribute("aria-sort", sign < 0 ? "descending" : "ascending");
      const compare = numeric ? (a, b) => rank(a) - rank(b) || 0 : naturally;
      ordered = rows.toSorted((a, b) => compare(key(a), key(b)) * sign);
    });
    fill(body);
    showUpTo(count);
  }

  draw(state.shown || BATCH);
  const grid = h("table", { "aria-label": label }, h("thead", h("tr", headers)), body);
  return h("div.table", grid, more);
}

const classOf = ({ numeric, minor }) => `${numeric ? "number" : ""} ${minor ? "minor" : ""}`;

/** What was not measured sorts lowest, and NaN highest. */
function rank(value) {
  if (value === null) return -Infinity;
  return value === "NaN" ? Infinity : Number(value);
}
