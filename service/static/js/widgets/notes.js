// A result's notes. Caveats, which limit what was examined, are set apart from hints.

import { h } from "../core/dom.js";
import { callout } from "./status.js";

/** `result` is any document with `notes`. `actions(note)` may give controls to follow a note. */
export function notes({ notes: texts = [], caveats = [] }, actions = () => null) {
  const limiting = new Set(caveats);
  const group = (tone, title, chosen) =>
    chosen.length > 0 &&
    callout(
      tone,
      title,
      chosen.map((text) => [h("p", text), actions(text)]),
    );
  const hints = texts.filter((text) => !limiting.has(text));
  return [group("warn", "Caveats", caveats), group("hint", "Notes", hints)];
}
