// A result's notes. Caveats, which limit what was examined, are set apart from hints.

import { h } from "../core/dom.js";
import { inPageWords } from "../core/problems.js";
import { callout } from "./status.js";

/** `result` is any document with `notes`. `actions(note)` may give controls to follow a note. */
export function notes(result, actions = () => null) {
  const { notes: texts = [], caveats = [], complete } = result;
  // A document that does not tell them apart may have caveats among its notes.
  const hintTone = result.caveats || complete ? "hint" : "warn";
  const limiting = new Set(caveats);
  const group = (tone, title, chosen) =>
    chosen.length > 0 &&
    callout(
      tone,
      title,
      chosen.map((text) => [h("p", inPageWords(text)), actions(text)]),
    );
  const hints = texts.filter((text) => !limiting.has(text));
  return [group("warn", "Caveats", caveats), group(hintTone, "Notes", hints)];
}
