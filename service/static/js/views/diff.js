// The choice of two checkpoints, and of how to compare them.

import { get, work } from "../core/api.js";
import { button, h } from "../core/dom.js";
import { amend, link, parentOf } from "../core/route.js";
import { card, checkbox, form, heading, input, linkButton } from "../widgets/parts.js";
import { empty, loading } from "../widgets/status.js";
import { diffReport } from "./diff-report.js";

const OPTIONS = ["rtol", "atol", "include", "rename", "by_content", "structure_only"];
const MOST_NEIGHBOURS = 40;

export function diffView(params, signal) {
  const [a, b] = [params.get("a"), params.get("b")];
  const options = Object.fromEntries(OPTIONS.map((key) => [key, params.get(key)]));
  const field = (label, key, attributes) =>
    h("label.field", label, input(key, params.get(key), attributes));
  const address = { required: true, placeholder: "mount://path/to/checkpoint" };
  const tolerance = { type: "number", min: 0, step: "any", placeholder: "0" };
  const chooser = form(
    "form.card",
    (fields) => (location.hash = link("diff", fields)),
    h(
      "div.row.fields",
      field("Before (A)", "a", address),
      button("⇄", () => amend({ a: b, b: a }), { id: "swap", "aria-label": "Swap A and B" }),
      field("After (B)", "b", address),
      h("button.primary", { id: "compare" }, "Compare"),
    ),
    h(
      "details",
      { open: Object.values(options).some(Boolean) },
      h("summary", "Options"),
      h(
        "div.row.fields",
        field("Relative tolerance", "rtol", tolerance),
        field("Absolute tolerance", "atol", tolerance),
        field("Only names like", "include", { placeholder: "*.weight" }),
        field("Rename in A", "rename", { placeholder: "OLD=NEW" }),
        checkbox("Pair moved variables", "by_content", params.has("by_content")),
        checkbox("Structure only", "structure_only", params.has("structure_only")),
      ),
    ),
  );
  const compare = async (own, onProgress) =>
    diffReport(await work("diff", { a, b, ...options }, own, onProgress), params);
  let result = empty("Name two checkpoints, in any formats, or tick two in a folder.");
  if (a && b) result = loading("Comparing", signal, compare);
  else if (a && parentOf(a))
    result = loading("Looking nearby", signal, (own) => neighbours(a, own));
  return { title: "Compare", content: [heading("Compare"), chooser, result] };
}

async function neighbours(a, signal) {
  const { entries } = await get("files", { uri: parentOf(a) }, signal).catch((error) => {
    if (error.code === "failed_precondition") return { entries: [] };
    throw error;
  });
  const others = entries.filter((entry) => (entry.format || entry.is_folder) && entry.uri !== a);
  if (!others.length) return empty("Name the checkpoint to compare it with.");
  const choice = ({ name, uri }) => linkButton(name, "diff", { a, b: uri });
  return card(
    "In the same folder",
    null,
    h("div.row", others.slice(0, MOST_NEIGHBOURS).map(choice)),
  );
}
