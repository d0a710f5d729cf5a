// A sortable table that draws its rows a batch at a time.

import { button, fill, h } from "../core/dom.js";
import { formatCount } from "../core/format.js";

const BATCH = 200;
const NATURAL = new Intl.Collator("en", { numeric: true });

/** A column is `{title, cell(row), key(row), numeric}`. One with a `key` can be sorted by. */
export function table(label, columns, rows) {
  const body = h("tbody");
  const more = button("", showMore, { class: "more" });
  const headers = columns.map((column) => {
    const title = column.key ? button(column.title, () => sortBy(column, header)) : column.title;
    const header = h("th", { scope: "col", class: column.numeric && "number" }, title);
    return header;
  });
  let ordered = rows;

  function showMore() {
    for (const row of ordered.slice(body.rows.length, body.rows.length + BATCH)) {
      const cell = (column) => h("td", { class: column.numeric && "number" }, [column.cell(row)]);
      body.append(h("tr", columns.map(cell)));
    }
    const left = rows.length - body.rows.length;
    more.hidden = !left;
    fill(more, `Show more (${formatCount(left)} left)`);
  }

  function sortBy({ key, numeric }, header) {
    const before = header.getAttribute("aria-sort");
    const descends = before ? before === "ascending" : numeric;
    for (const each of headers) each.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descends ? "descending" : "ascending");
    const compare = numeric ? (a, b) => rank(a) - rank(b) || 0 : NATURAL.compare;
    ordered = rows.toSorted((a, b) => compare(key(a), key(b)) * (descends ? -1 : 1));
    fill(body);
    showMore();
  }

  showMore();
  const grid = h("table", { "aria-label": label }, h("thead", h("tr", headers)), body);
  return h("div.table", grid, more);
}

/** What was not measured sorts lowest, and NaN highest. */
function rank(value) {
  if (value === null) return -Infinity;
  return value === "NaN" ? Infinity : Number(value);
}
