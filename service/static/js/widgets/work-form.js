// The controls of long work. Asking again always runs it again, since the files may have changed.

import { h } from "../core/dom.js";
import { forgetPlace } from "../core/place.js";
import { link } from "../core/route.js";
import { checkbox, checkpointHeading, form, input } from "./parts.js";

/** A form that goes to `page` with its fields and the `fixed` values. */
export function workForm(page, fixed, ...content) {
  const submit = (fields) => {
    const before = location.href;
    location.hash = link(page, { ...fixed, ...fields });
    if (location.href === before) runAgain();
  };
  return form("form.card", submit, content);
}

/** The heading of a checkpoint, in which the current tab runs its work again. */
export function workHeading(opened, page) {
  const top = checkpointHeading(opened, page);
  top.querySelector("[aria-current=page]").addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    runAgain();
  });
  return top;
}

/** A field for each value that the address has under `key`, or an empty one. */
export function field(label, key, params, attributes) {
  const values = params.has(key) ? params.getAll(key) : [null];
  const one = (value, at) => input(key, value, { id: at ? `${key}-${at}` : key, ...attributes });
  return values.map((value, at) => h("label.field", label, one(value, at)));
}

/** A checkbox that takes effect at once. */
export function option(label, key, params) {
  const onchange = ({ target }) => target.form.requestSubmit();
  return checkbox(label, key, isOn(params, key), { onchange });
}

export const isOn = (params, key) => params.has(key) && !/^(0|false)$/i.test(params.get(key));
export const address = (params, key) => params.get(key)?.trim() || null;

export function runAgain() {
  forgetPlace();
  dispatchEvent(new HashChangeEvent("hashchange"));
}
