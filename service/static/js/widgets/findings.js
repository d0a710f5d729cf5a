// What the reports of verify, audit, hash, diff and scan have in common.

import { button, h } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { inPageWords } from "../core/problems.js";
import { card } from "./parts.js";
import { callout } from "./status.js";
import { table } from "./table.js";

const FIRST_NAMES = 4;
const MORE_NAMES = 200;

/** The verdict that nothing was found, which is green only if everything was examined. */
export function allClear(isComplete, title, ...content) {
  if (isComplete) return callout("good", title, content);
  return callout("warn", `${title} in what was examined`, content);
}

/** The first few of `names`, each as `show` makes it. */
export function someNames(names, show = (name) => h("span.name", name)) {
  const more = button("", () => add(MORE_NAMES));
  const row = h("div.row", more);
  const waiting = [...names];

  function add(count) {
    more.before(...waiting.splice(0, count).map(show));
    more.hidden = !waiting.length;
    more.textContent = waiting.length ? `and ${formatCount(waiting.length)} more` : "";
  }

  add(FIRST_NAMES);
  return row;
}

/** A table whose cells need no headings, and so go below each other on a narrow screen. */
export const proseTable = (...parts) => h("div.prose-table", table(...parts));

export function skippedCard(title, skipped) {
  const columns = [
    { title: "Name", cell: ({ name }) => h("span.name", name) },
    { title: "Why", cell: ({ reason }) => h("span.prose", inPageWords(reason)) },
  ];
  return skipped.length > 0 && card(title, null, proseTable(title, columns, skipped));
}

/** The path of `uri` below `folder`, or its own name if it is that path. */
export function within(folder, uri) {
  if (uri === folder) return uri.split("/").findLast(Boolean);
  const prefix = folder.endsWith("/") ? folder : `${folder}/`;
  return uri.startsWith(prefix) ? uri.slice(prefix.length) : uri;
}
