// A checkpoint: its tree on one side, and on the other its overview or one variable.

import { get, getAll } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { amend, currentRoute, openedBy } from "../core/route.js";
import { NameNode } from "../data/name-tree.js";
import { explorer } from "../widgets/explorer.js";
import { checkpointHeading } from "../widgets/parts.js";
import { empty, loading, successive } from "../widgets/status.js";
import { overview } from "./overview.js";
import { variablePanel } from "./variable.js";

export function checkpointView(params, signal) {
  const uri = params.get("uri");
  let update = null;
  const body = loading("Opening the checkpoint", signal, async (own, onProgress) => {
    const [summary, { variables }] = await Promise.all([
      get("checkpoint", { uri }, own),
      getAll("variables", { uri }, "variables", own, onProgress),
    ]);
    const view = panes(uri, summary, new NameNode(variables), own);
    update = view.update;
    // The tree can scroll to a variable only once it is on the page.
    requestAnimationFrame(() => own.aborted || update(currentRoute().params));
    return view.element;
  });
  return { content: [checkpointHeading(openedBy(params), "checkpoint"), body], update: (now) => update?.(now) };
}

function panes(uri, summary, root, signal) {
  const tree = explorer(root, signal);
  const detail = h("div.detail-pane");
  const nextSignal = successive(signal);
  let panel = null;

  function panelFor(name) {
    const own = nextSignal();
    if (name === null) return overview(uri, summary, root, own);
    const variable = root.variables.find((each) => each.name === name);
    if (variable) return variablePanel(openedBy(currentRoute().params), variable, own);
    const back = button("Overview", () => amend({ name: null, slice: null }));
    return { content: empty(`This checkpoint has no variable named ${name}.`, back) };
  }

  function update(params) {
    tree.update();
    const name = params.get("name");
    if (panel?.name !== name) {
      panel = { name, ...panelFor(name) };
      fill(detail, panel.content);
      const { top } = detail.getBoundingClientRect();
      if (top < 0 || (name !== null && top > innerHeight / 2)) detail.scrollIntoView();
    }
    panel.update?.(params);
  }

  return { element: h("div.panes", tree.element, detail), update };
}
