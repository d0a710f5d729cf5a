// The tree of variables, with its search box and its sorting.

import { button, fill, h, keys } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { amend, currentRoute, remember } from "../core/route.js";
import { NameNode, matcher } from "../data/name-tree.js";
import { checkbox, searchBox } from "./parts.js";
import { Tree } from "./tree.js";

// The first letter typed matches nearly everything, and must not build the whole tree.
const MOST_MATCHES_OPENED = 5000;

// As in the API, `size` puts the largest first and a leading `-` reverses.
const ORDERS = new Map([
  ["name", (nodes) => nodes],
  ["dtype", (nodes) => nodes.toSorted((a, b) => (a.dtype > b.dtype) - (a.dtype < b.dtype))],
  ["size", (nodes) => nodes.toSorted((a, b) => b.nbytes - a.nbytes)],
]);

/** Gives `{element, update}`. `update` makes it show what the address says. */
export function explorer(root, signal) {
  const tree = new Tree(signal, (name) => amend({ name, slice: null }));
  const count = h("span.muted", { role: "status" });
  const search = searchBox("Search variables", "", (text) => change({ q: text || null }));
  const enterTree = () => tree.element.focus();
  search.addEventListener("keydown", keys({ ArrowDown: enterTree, Enter: enterTree }));
  const flatBox = checkbox("Flat list", "flat", false, {
    onchange: (event) => change({ flat: event.target.checked && 1 }),
  });
  const sorters = [...ORDERS.keys()].map((key) =>
    button(key, () => change({ sort: shown.sort === key ? `-${key}` : key }), { value: key }),
  );
  let shown = {};
  let matching = root;

  function change(changes) {
    remember(changes);
    update();
  }

  function update() {
    const { params } = currentRoute();
    const [q, sort, flat] = [
      params.get("q") ?? "",
      params.get("sort") ?? "name",
      params.has("flat"),
    ];
    if (q !== shown.q) filter(q);
    if (q !== shown.q || sort !== shown.sort || flat !== shown.flat) arrange(sort, flat);
    if (params.get("name") !== shown.name) tree.select(params.get("name"));
    shown = { q, sort, flat, name: params.get("name") };
  }

  function filter(q) {
    if (search.value !== q) search.value = q;
    const matches = matcher(q);
    matching = q ? new NameNode(root.variables.filter(({ name }) => matches(name))) : root;
    const all = plural(root.variables.length, "variable");
    fill(count, q ? `${formatCount(matching.variables.length)} of ${all}` : all);
  }

  function arrange(sort, flat) {
    const [key, reversed] = [sort.replace(/^-/, ""), sort.startsWith("-")];
    const forwards = ORDERS.get(key) ?? ORDERS.get("name");
    const order = reversed ? (nodes) => forwards(nodes).toReversed() : forwards;
    const opensAll = matching !== root && matching.variables.length <= MOST_MATCHES_OPENED;
    tree.show(matching, { order, flat, opensAll });
    flatBox.control.checked = flat;
    const direction = reversed === (key === "size") ? "ascending" : "descending";
    for (const sorter of sorters) {
      const state = sorter.value === key ? direction : "";
      sorter.dataset.sort = state;
      sorter.ariaLabel = `Sort by ${sorter.value}${state && `, now ${state}`}`;
    }
  }

  const element = h(
    "section.card.explorer",
    { "aria-label": "Explorer" },
    search,
    h("div.tree-head", sorters),
    tree.element,
    h("footer", count, flatBox),
  );
  return { element, update };
}
