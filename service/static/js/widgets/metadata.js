// Nested metadata, drawn only as far as it is opened.

import { get } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { plural } from "../core/format.js";
import { longList } from "./long-list.js";
import { setLeft } from "./parts.js";
import { literal, quoted } from "./quoted.js";
import { loading } from "./status.js";

const BATCH = 50;
const SHORT_TEXT = 160;
const SHORT_LIST = 12;
// How the summary describes a list that it left in the file.
const LEFT_OUT = /^<[\d,]+ [\w ]+>$/;
// Text that would not read as what it is without quotes.
const HAS_HIDDEN_SPACE = /^$|^\s|\s$|\s\s|[^\S ]/;

export function metadata(opened, entries, signal) {
  return members(entries, (value, key) => {
    if (typeof value !== "string" || !LEFT_OUT.test(value)) return shown(value, key, signal);
    const fetchIt = async (own) => {
      const whole = (await get("metadata", { ...opened, key }, own)).value;
      return isContainer(whole) ? contents(whole, key, own) : shown(whole, key, own);
    };
    return folded(value.slice(1, -1), () => loading("Reading", signal, fetchIt));
  });
}

function members(container, draw) {
  const entries = Object.entries(container);
  const list = h("dl.metadata");
  const more = button("", showMore, { class: "more" });
  function showMore() {
    const start = list.children.length;
    for (const [key, value] of entries.slice(start, start + BATCH)) {
      list.append(h("div", h("dt", key), h("dd", draw(value, key))));
    }
    setLeft(more, entries.length - list.children.length);
  }
  showMore();
  return [list, more];
}

function shown(value, key, signal, isItem = false) {
  if (typeof value === "string") {
    if (value.length <= SHORT_TEXT) {
      return isItem || HAS_HIDDEN_SPACE.test(value) ? quoted(value) : value;
    }
    return folded(`${value.slice(0, SHORT_TEXT / 2)}…`, () => h("pre", value));
  }
  if (!isContainer(value)) return String(value);
  const [size, isList] = [Object.keys(value).length, Array.isArray(value)];
  if (!isList && !size) return "{}";
  const isLarge = (item) => isContainer(item) || item?.length > 30;
  if (isList && size <= SHORT_LIST && !value.some(isLarge)) {
    return ["[", value.map((item, at) => [at > 0 && ", ", literal(item)]), "]"];
  }
  return folded(plural(size, isList ? "item" : "key"), () => contents(value, key, signal));
}

function contents(container, key, signal) {
  const isList = Array.isArray(container);
  if (isList && container.length > BATCH && !container.some(isContainer)) {
    return longList(key, container, signal);
  }
  return members(container, (value, inner) => shown(value, inner, signal, isList));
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
