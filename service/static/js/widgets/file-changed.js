// What takes the place of a view whose checkpoint was replaced.

import { button } from "../core/dom.js";
import { failure } from "./status.js";

export function fileChanged(onReload) {
  const message = "It was replaced after this page read it, so what was shown is out of date.";
  return failure({ title: "This file changed", message }, button("Reload", onReload));
}
