// What the reports of verify, audit, hash, diff and scan have in common.

import { h } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { inPageWords } from "../core/problems.js";
import { card } from "./parts.js";
import { callout } from "./status.js";
import { table } from "./table.js";

const MOST_NAMES = 12;

/** The verdict that nothing was found, which is green only if everything was examined. */
export function allClear(isComplete, title, ...content) {
  if (isComplete) return callout("good", title, content);
  return callout("warn", `${title} in what was examined`, content);
}

/** The first few of `names`, each as `show` makes it. */
export function someNames(names, show = (name) => h("span.name", name)) {
  const more = names.length - MOST_NAMES;
  return h(
    "div.row",
    names.slice(0, MOST_NAMES).map(show),
    more > 0 && `and ${formatCount(more)} more`,
  );
}

export function skippedCard(title, skipped) {
  const columns = [
    { title: "Name", cell: ({ name }) => h("span.name", name) },
    { title: "Why", cell: ({ reason }) => h("span.prose", inPageWords(reason)) },
  ];
  return skipped.length > 0 && card(title, null, table(title, columns, skipped));
}

/** The path of `uri` below `folder`, or its own name if it is that path. */
export function within(folder, uri) {
  if (uri === folder) return uri.split("/").findLast(Boolean);
  const prefix = folder.endsWith("/") ? folder : `${folder}/`;
  return uri.startsWith(prefix) ? uri.slice(prefix.length) : uri;
}
