// Asks which model an adapter is to be applied to. A base that a file names is never filled in.

import { button, h } from "../core/dom.js";
import { amend } from "../core/route.js";
import { card, form, input } from "./parts.js";

export function baseChooser(base) {
  const use = (uri) => amend({ view: "model", base: uri || null, zoom: null, skip: null });
  const field = { "aria-label": "Address of the base model", placeholder: "mount://path/to/model" };
  return card(
    "Base model",
    null,
    !base && h("p.muted", "An adapter changes another model. Give that one to see the result."),
    form(
      "form.row.base",
      (fields) => use(fields.base),
      input("base", base, field),
      h("button.primary", "Apply"),
      base && button("Without a base", () => use(null)),
    ),
  );
}
