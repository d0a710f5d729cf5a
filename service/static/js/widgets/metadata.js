// Nested metadata, drawn only as far as it is opened.

import { get } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { loading } from "./status.js";

const BATCH = 50;
const SHORT_TEXT = 160;
const SHORT_LIST = 12;
// How the summary describes a list that it left in the file.
const LEFT_OUT = /^<[\d,]+ [\w ]+>$/;

export function metadata(uri, entries, signal) {
  return members(entries, (value, key) => {
    if (typeof value !== "string" || !LEFT_OUT.test(value)) return shown(value);
    const fetchIt = async (own) => shown((await get("metadata", { uri, key }, own)).value, true);
    return folded(value.slice(1, -1), () => loading("Reading", signal, fetchIt));
  });
}

function members(container, draw = (value) => shown(value)) {
  const entries = Object.entries(container);
  const list = h("dl.metadata");
  const more = button("", showMore, { class: "more" });
  function showMore() {
    const start = list.children.length;
    for (const [key, value] of entries.slice(start, start + BATCH)) {
      list.append(h("div", h("dt", key), h("dd", draw(value, key))));
    }
    const left = entries.length - list.children.length;
    more.hidden = !left;
    fill(more, `Show more (${formatCount(left)} left)`);
  }
  showMore();
  return [list, more];
}

function shown(value, isOpen = false) {
  if (typeof value === "string" && value.length > SHORT_TEXT) {
    return folded(`${value.slice(0, SHORT_TEXT / 2)}…`, () => h("pre", value));
  }
  if (!isContainer(value)) return String(value);
  if (isOpen) return members(value);
  const size = Object.keys(value).length;
  if (!Array.isArray(value)) return size ? folded(plural(size, "key"), () => members(value)) : "{}";
  const isBrief =
    size <= SHORT_LIST && !value.some((item) => isContainer(item) || item?.length > 30);
  if (isBrief) return `[${value.map(String).join(", ")}]`;
  return folded(plural(size, "item"), () => members(value));
}

function isContainer(value) {
  return value !== null && typeof value === "object";
}

function folded(summary, draw) {
  const body = h("div");
  const details = h("details", h("summary", summary), body);
  details.addEventListener("toggle", () => fill(body, draw()), { once: true });
  return details;
}
