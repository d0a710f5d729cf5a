// The choice of two checkpoints, and of how to compare them.

import { get } from "../core/api.js";
import { button, h } from "../core/dom.js";
import { isModelView, parentOf } from "../core/route.js";
import { keptWork } from "../widgets/kept-work.js";
import { card, checkbox, heading, linkButton } from "../widgets/parts.js";
import { empty, loading } from "../widgets/status.js";
import { address, field, isOn, workForm } from "../widgets/work-form.js";
import { diffReport } from "./diff-report.js";

const OPTIONS = ["rtol", "atol", "include", "strip_prefix", "rename"];
const SWITCHES = ["by_content", "structure_only"];
const MOST_NEIGHBOURS = 40;

export function diffView(params, signal) {
  const [a, b, base] = ["a", "b", "base"].map((key) => address(params, key));
  const viewing = { view: params.get("view") || null, base };
  const options = Object.fromEntries([
    ...OPTIONS.map((key) => [key, params.getAll(key).filter(Boolean)]),
    ...SWITCHES.map((key) => [key, isOn(params, key)]),
  ]);
  const asked = { a, b, ...viewing, ...options };
  const report = (compared) => diffReport(compared, asked, params);
  let result = empty("Name two checkpoints, in any formats, or tick two in a folder.");
  if (a && b) result = keptWork("Comparing", "diff", asked, signal, report);
  else if (a && parentOf(a))
    result = loading("Looking nearby", signal, (own) => neighbours(a, viewing, own));
  return { title: "Compare", content: [heading("Compare"), chooser(params, asked), result] };
}

function chooser(params, asked) {
  const place = { required: true, placeholder: "mount://path/to/checkpoint" };
  const tolerance = { type: "number", min: 0, step: "any", placeholder: "0" };
  const views = h(
    "select",
    { id: "view", name: "view", "aria-label": "View", onchange: changeView },
    h("option", { value: "" }, "Stored"),
    h("option", { value: "model", selected: isModelView(asked) }, "Model"),
  );
  const hasOptions = [...OPTIONS, ...SWITCHES, "base"].some((key) => params.has(key));
  return workForm(
    "diff",
    {},
    h(
      "div.row.fields",
      field("Before (A)", "a", params, place),
      button("⇄", swap, { id: "swap", "aria-label": "Swap A and B" }),
      field("After (B)", "b", params, place),
      views,
      h("button.primary", { id: "compare" }, "Compare"),
    ),
    h(
      "details",
      { open: hasOptions },
      h("summary", "Options"),
      h(
        "div.row.fields",
        field("Relative tolerance", "rtol", params, tolerance),
        field("Absolute tolerance", "atol", params, tolerance),
        field("Only names like", "include", params, { placeholder: "*.weight" }),
        field("Strip a prefix", "strip_prefix", params, { placeholder: "module." }),
        field("Rename in A", "rename", params, { placeholder: "OLD=NEW" }),
        field("Base of an adapter", "base", params, { placeholder: "A, in the model view" }),
        checkbox("Pair moved variables", "by_content", asked.by_content),
        checkbox("Structure only", "structure_only", asked.structure_only),
      ),
    ),
  );
}

/** Swaps what the fields hold, which may not have been sent yet. */
function swap({ target: { form } }) {
  const { a, b } = form.elements;
  [a.value, b.value] = [b.value, a.value];
  if (a.value && b.value) form.requestSubmit();
}

function changeView({ target: { form, value } }) {
  const { a, b, base } = form.elements;
  if (!value) base.value = ""; // A base means the model view.
  if (a.value && b.value) form.requestSubmit();
}

async function neighbours(a, viewing, signal) {
  const { entries } = await get("files", { uri: parentOf(a) }, signal).catch((error) => {
    if (error.code === "failed_precondition") return { entries: [] };
    throw error;
  });
  const others = entries.filter((entry) => (entry.format || entry.is_folder) && entry.uri !== a);
  if (!others.length) return empty("Name the checkpoint to compare it with.");
  const choice = ({ name, uri }) => linkButton(name, "diff", { a, b: uri, ...viewing });
  return card(
    "In the same folder",
    null,
    h("div.row", others.slice(0, MOST_NEIGHBOURS).map(choice)),
  );
}
