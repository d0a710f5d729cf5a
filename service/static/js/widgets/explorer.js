// The tree of variables, with its search box and its sorting. The service does both.

import { button, fill, h, keys } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { amend, currentRoute, remember } from "../core/route.js";
import { Disclosure, Outline } from "../data/outline.js";
import { checkbox, searchBox } from "./parts.js";
import { failure, successive } from "./status.js";
import { Tree } from "./tree.js";

// As in the API, `size` puts the largest first and a leading `-` reverses.
const SORT_KEYS = ["name", "dtype", "size"];
const MAX_SEARCH = 500;
const TYPING_MILLISECONDS = 120;

/** Resolves to `{element, update}` once the first rows have come. `update` follows the address. */
export async function explorer(opened, signal) {
  const tree = new Tree(signal, (name) => amend({ name, slice: null }), showError);
  const count = h("span.muted", { role: "status" });
  const trouble = h("div.trouble");
  const search = searchBox("Search variables", "", (text) => change({ q: text || null }));
  const enterTree = () => tree.element.focus();
  search.maxLength = MAX_SEARCH;
  search.addEventListener("keydown", keys({ ArrowDown: enterTree, Enter: enterTree }));
  const foldBox = checkbox("Fold repeats", "fold", true, {
    onchange: (event) => change({ unfolded: !event.target.checked && 1 }),
  });
  const flatBox = checkbox("Flat list", "flat", false, {
    onchange: (event) => change({ flat: event.target.checked && 1 }),
  });
  const sorters = SORT_KEYS.map((key) =>
    button(key, () => change({ sort: shown.sort === key ? `-${key}` : key }), { value: key }),
  );
  const nextSignal = successive(signal);
  let disclosure = new Disclosure();
  let shown = wantedBy(currentRoute().params);
  let selected;

  function change(changes) {
    remember(changes);
    update();
  }

  function update() {
    const { params } = currentRoute();
    const [before, name] = [shown, params.get("name")];
    shown = wantedBy(params);
    const changed = (key) => shown[key] !== before[key];
    if (changed("search") || changed("layout")) disclosure = new Disclosure();
    const reveals = name !== selected || (changed("layout") && !changed("search"));
    if (Object.keys(shown).some(changed)) reload(reveals ? name : null, changed("search"));
    if (reveals) tree.select((selected = name));
    setControls(params);
  }

  function reload(towards, waits = false) {
    const own = nextSignal();
    const outline = new Outline({ ...opened, ...shown }, disclosure, own);
    tree.show(async () => {
      if (waits && !own.aborted) await new Promise((done) => setTimeout(done, TYPING_MILLISECONDS));
      return counted(await outline.load(towards));
    });
  }

  function counted(outline) {
    const { branch, variables } = outline.summary;
    const all = plural(variables, "variable");
    fill(count, shown.search ? `${formatCount(branch.variables)} of ${all}` : all);
    fill(trouble);
    return outline;
  }

  function showError(error) {
    fill(
      trouble,
      failure(
        error,
        button("Try again", () => reload(null)),
      ),
    );
  }

  function setControls(params) {
    if (search.value !== (params.get("q") ?? "")) search.value = params.get("q") ?? "";
    element.classList.toggle("long-names", shown.layout === "flat" || shown.search !== null);
    flatBox.control.checked = shown.layout === "flat";
    foldBox.control.checked = shown.layout === "folded";
    foldBox.control.disabled = shown.layout === "flat" || shown.search !== null;
    const [key, reversed] = [shown.sort.replace(/^-/, ""), shown.sort.startsWith("-")];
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
    trouble,
    h("footer", count, foldBox, flatBox),
  );
  const first = new Outline({ ...opened, ...shown }, disclosure, nextSignal());
  counted(await first.load(currentRoute().params.get("name")));
  tree.show(() => first);
  return { element, update };
}

/** The parameters of /tree that the address asks for. A search shows every match, unfolded. */
function wantedBy(params) {
  const search = params.get("q")?.slice(0, MAX_SEARCH).trim() || null;
  const sort = params.get("sort") ?? "";
  const branching = search || params.has("unfolded") ? "joined" : "folded";
  return {
    search,
    layout: params.has("flat") ? "flat" : branching,
    sort: SORT_KEYS.includes(sort.replace(/^-/, "")) ? sort : "name",
  };
}
