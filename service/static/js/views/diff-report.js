// What changed between two checkpoints: the verdict, the map and the table.

import { h } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { amended, link } from "../core/route.js";
import { changeGrids, isChanged } from "../data/change-grid.js";
import { changeMap } from "../widgets/change-map.js";
import { notes } from "../widgets/notes.js";
import { card } from "../widgets/parts.js";
import { callout } from "../widgets/status.js";
import { diffTable } from "./diff-table.js";

const MODEL_HINT = /--view model|--base/;

export function diffReport(result, asked, params) {
  const view = asked.base ? "model" : asked.view;
  const sides = {
    a: { uri: result.a, view, base: result.base_a },
    b: { uri: result.b, view, base: result.base_b },
  };
  const hrefOf = ({ name, name_b }) =>
    link("checkpoint", name_b === null ? { ...sides.a, name } : { ...sides.b, name: name_b });
  const hasMap = result.variables.some(({ verdict }) => verdict !== "equal");
  const map = () => changeMap(changeGrids(result, asked.strip_prefix), hrefOf, asked);
  return [
    verdict(result, asked),
    notes(result, (note) => view !== "model" && MODEL_HINT.test(note) && toModelView()),
    hasMap && card("Change by layer and module", null, map()),
    diffTable(result, sides, params),
  ];
}

function toModelView() {
  const href = amended({ view: "model", hide: null });
  return h("div.row", h("a.button", { href }, "Compare in the model view"));
}

function verdict(result, { include }) {
  const { same, complete, variables, structure_only, suggested_prefixes: prefixes } = result;
  const changed = variables.filter(isChanged).length;
  const unread = variables.filter((each) => each.verdict === "unreadable").length;
  const strip = `Strip ${prefixes.map((prefix) => `“${prefix}”`).join(" and ")}`;
  const remarks = [
    unread > 0 && h("p", `${plural(unread, "variable")} could not be read or compared.`),
    structure_only && h("p", "Only names, shapes and dtypes were compared."),
    include.length > 0 && h("p", "Only the chosen variables were compared."),
    prefixes.length > 0 &&
      h(
        "div.row",
        "Most names pair up without their prefix.",
        h("a.button", { href: amended({ strip_prefix: prefixes, hide: null }) }, strip),
      ),
  ];
  if (changed) {
    const title = `${formatCount(changed)} of ${plural(variables.length, "variable")} changed`;
    return callout("warn", title, remarks);
  }
  if (!same) return callout("warn", "Undecided", remarks);
  let title = "The same";
  if (structure_only) title += " structure";
  else if (result.metadata_differs.length) title += " tensors";
  if (variables.some((each) => each.verdict === "close")) title += " within the tolerance";
  return callout(complete ? "good" : "warn", complete ? title : `${title} in part`, remarks);
}
