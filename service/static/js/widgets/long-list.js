// A long list of plain values, such as a vocabulary, with a search and a jump to an index.

import { fill, h } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { form, input } from "./parts.js";
import { literal } from "./quoted.js";
import { VirtualList } from "./virtual-list.js";

// SentencePiece and byte-level BPE each have a letter that stands for a space.
const SPACE_MARKS = /[▁Ġ]/g;

export function longList(label, items, signal) {
  const everything = [...items.keys()];
  const status = h("p.muted.found", { role: "status" });
  const pane = h("div.items", { role: "list", tabindex: 0, "aria-label": label });
  const list = new VirtualList(pane, signal, drawRow);
  const search = input("find", "", {
    id: null,
    type: "search",
    placeholder: "Search",
    "aria-label": `Search ${label}`,
    oninput: () => show(null),
  });
  const range = { type: "number", required: true, min: 0, max: items.length - 1 };
  const index = input("index", "", {
    id: null,
    placeholder: "Index",
    "aria-label": "Index",
    ...range,
  });
  let shown = everything;
  let marked = null;
  let texts = null;

  /** The indexes of the items that hold `text`, and first of those that are just that. */
  function matching(text) {
    texts ??= items.map((item) => comparable(String(item)));
    const wanted = comparable(text);
    const rank = (at) => (String(items[at]) !== text) + (texts[at].trim() !== wanted.trim());
    return everything.filter((at) => texts[at].includes(wanted)).sort((a, b) => rank(a) - rank(b));
  }

  function show(target) {
    marked = target;
    shown = search.value ? matching(search.value) : everything;
    const all = plural(items.length, "item");
    const count = search.value ? `${formatCount(shown.length)} of ${all}` : all;
    fill(status, target === null ? count : [`Item ${target} is `, literal(items[target])]);
    list.resize(shown.length);
    list.centre(target ?? 0);
  }

  function jumpTo(target) {
    search.value = "";
    show(target);
  }

  function drawRow(row) {
    const at = shown[row];
    const place = { "aria-posinset": row + 1, "aria-setsize": shown.length };
    return h(
      "div.item",
      { role: "listitem", "aria-current": at === marked ? "true" : null, ...place },
      h("span.index", at),
      h("span.value", { title: String(items[at]) }, literal(items[at])),
    );
  }

  show(null);
  const jump = form("form.row", () => jumpTo(index.valueAsNumber), index, h("button", "Go"));
  return h("div.stack.tight.long-list", h("div.row", search, jump), pane, status);
}

const comparable = (text) => text.replace(SPACE_MARKS, " ").toLowerCase();
