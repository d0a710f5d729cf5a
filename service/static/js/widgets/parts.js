// The small pieces that views are put together from.

import { fill, h } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { amended, isAddress, isModelView, link, nameOf } from "../core/route.js";

export function heading(title, subtitle, ...actions) {
  return h(
    "div.heading",
    h("div", h("h1", title), subtitle && h("p.muted", subtitle)),
    h("div.row", actions),
  );
}

/** The name of a checkpoint, the switch between its views, and the tabs. See `openedBy`. */
export function checkpointHeading(opened, current) {
  const { uri, view, base } = opened;
  const tab = (page, label, values = opened) =>
    h("a", { href: link(page, values), "aria-current": page === current ? "page" : null }, label);
  const tabs = h(
    "nav.tabs",
    { "aria-label": "Pages of this checkpoint" },
    tab("checkpoint", "Variables"),
    tab("verify", "Verify"),
    tab("audit", "Audit"),
    tab("hash", "Hash"),
    tab("diff", "Compare", { a: uri, view, base }),
  );
  // An audit is of the files, which are the same in both views.
  if (current === "audit") return heading(nameOf(uri), null, tabs);
  return heading(nameOf(uri), base && `Applied to ${base}`, viewSwitch(opened), tabs);
}

/** Chooses between the tensors as they are stored and the model that they make. */
export function viewSwitch(opened) {
  const choice = (label, value, title) => {
    const isCurrent = isModelView(opened) === (value === "model");
    // The views name their variables differently.
    const other = { view: value, base: null, name: null, slice: null, zoom: null, skip: null };
    return h(
      "a",
      {
        id: `view-${label.toLowerCase()}`,
        href: amended(isCurrent ? {} : other),
        // The address may have changed since this was drawn.
        onclick: (event) => (event.target.href = amended(isCurrent ? {} : other)),
        title,
        "aria-current": isCurrent ? "true" : null,
      },
      label,
    );
  };
  return h(
    "nav.tabs",
    { "aria-label": "View" },
    choice("Stored", null, "Every tensor in the files, under its stored name"),
    choice("Model", "model", "The model's own weights: unwrapped, dequantised and merged"),
  );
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

/** Labels a button that shows more, or hides it when nothing is left. */
export function setLeft(more, count) {
  fill(more, `Show more (${formatCount(count)} left)`).hidden = !count;
}

export function variableLink(opened, name) {
  return h("a.name", { href: link("checkpoint", { ...opened, name }) }, name || '""');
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

/** `onSubmit` gets the fields that are not empty, each as a list if several share a name. */
export function form(selector, onSubmit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    const fields = {};
    for (const [key, typed] of new FormData(event.target)) {
      const value = isAddress(key) ? typed.trim() : typed;
      if (value) fields[key] = key in fields ? [fields[key], value].flat() : value;
    }
    onSubmit(fields);
  };
  return h(selector, { onsubmit }, content);
}
