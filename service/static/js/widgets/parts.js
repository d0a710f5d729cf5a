// The small pieces that views are put together from.

import { h } from "../core/dom.js";
import { link, nameOf } from "../core/route.js";

export function heading(title, subtitle, ...actions) {
  return h(
    "div.heading",
    h("div", h("h1", title), subtitle && h("p.muted", subtitle)),
    h("div.row", actions),
  );
}

/** The name of a checkpoint, and the tabs that lead to each view of it. */
export function checkpointHeading(uri, current) {
  const tab = (view, label, values) =>
    h("a", { href: link(view, values), "aria-current": view === current ? "page" : null }, label);
  const tabs = h(
    "nav.tabs",
    { "aria-label": "Views of this checkpoint" },
    tab("checkpoint", "Contents", { uri }),
    tab("verify", "Verify", { uri }),
    tab("diff", "Compare with…", { a: uri }),
  );
  return heading(nameOf(uri), null, tabs);
}

export function card(title, tools, ...content) {
  const header = h("header", h("h2", title), h("div.row", tools));
  return h("section.card", { "aria-label": title }, header, content);
}

/** Figures from `[label, value, detail, tone]`. */
export function figures(entries) {
  const figure = ([label, value, detail, tone]) =>
    h("div", { class: tone }, h("dt", label), h("dd", value), detail && h("dd.detail", detail));
  return h("dl.figures", entries.map(figure));
}

export function badge(text, tone) {
  return h("span.badge", { class: tone }, text);
}

export function linkButton(label, view, values) {
  return h("a.button", { href: link(view, values) }, label);
}

export function variableLink(uri, name) {
  return h("a.name", { href: link("checkpoint", { uri, name }) }, name || '""');
}

export function input(name, value, attributes = {}) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return h("input", { id: name, name, value, ...plain, ...attributes });
}

export function searchBox(label, value, onSearch) {
  const oninput = (event) => onSearch(event.target.value);
  const labels = { placeholder: label, "aria-label": label, "aria-keyshortcuts": "/" };
  return input("q", value, { type: "search", oninput, ...labels });
}

export function checkbox(label, name, checked, attributes = {}) {
  return h("label.check", input(name, "1", { type: "checkbox", checked, ...attributes }), label);
}

/** `onSubmit` gets the fields that are not empty. */
export function form(selector, onSubmit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit(Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value)));
  };
  return h(selector, { onsubmit }, content);
}
