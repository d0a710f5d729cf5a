// A checkpoint: its tree on one side, and on the other its overview or one variable.

import { get } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { amend, currentRoute, isModelView, openedBy } from "../core/route.js";
import { baseChooser } from "../widgets/base-chooser.js";
import { explorer } from "../widgets/explorer.js";
import { checkpointHeading, linkButton } from "../widgets/parts.js";
import { empty, failure, loading, successive } from "../widgets/status.js";
import { overview } from "./overview.js";
import { variablePanel } from "./variable.js";

const REFUSALS = [
  "unsupported_feature",
  "invalid_argument",
  "corrupt_checkpoint",
  "limit_exceeded",
];
const HOLDS_SEVERAL = /Name one of them/;

export function checkpointView(params, signal) {
  const opened = openedBy(params);
  let update = null;
  const body = loading("Opening the checkpoint", signal, async (own) => {
    let tree;
    try {
      tree = await explorer(opened, own);
    } catch (error) {
      const isRefusal = opened.base ? error.requestId : REFUSALS.includes(error.code);
      if (isModelView(opened) && isRefusal) return refusal(opened, error);
      if (error.code !== "unknown_format" || !HOLDS_SEVERAL.test(error.message)) throw error;
      return failure(
        error,
        linkButton("Show the folder", "files", { uri: opened.uri }),
        linkButton("Scan as a run", "scan", opened),
      );
    }
    const view = panes(opened, tree, own);
    update = view.update;
    // The tree can scroll to a variable only once it is on the page.
    requestAnimationFrame(() => own.aborted || update(currentRoute().params));
    return view.element;
  });
  const content = [checkpointHeading(opened, "checkpoint"), body];
  return { content, update: (now) => update?.(now) };
}

function refusal({ uri, base }, error) {
  error.title = "The model view cannot be shown";
  const back = linkButton("Show the stored tensors", "checkpoint", { uri });
  return [failure(error, back), base && baseChooser(base)];
}

function panes(opened, tree, signal) {
  const detail = h("div.detail-pane");
  const nextSignal = successive(signal);
  let summary = null;
  let panel = null;

  const summarize = async (own) => (summary ??= await get("checkpoint", opened, own));

  function update(params) {
    tree.update();
    const name = params.get("name");
    if (panel?.name !== name) {
      const own = nextSignal();
      const made = name === null ? overview(opened, summarize, own) : named(opened, name, own);
      panel = { name, ...made };
      fill(detail, panel.content);
      const { top } = detail.getBoundingClientRect();
      if (top < 0 || (name !== null && top > innerHeight / 2)) detail.scrollIntoView();
    }
    panel.update(params);
  }

  return { element: h("div.panes", tree.element, detail), update };
}

/** The panel of the variable that has this name, if there is one. */
function named(opened, name, signal) {
  let panel = null;
  const content = loading("Opening the variable", signal, async (own) => {
    try {
      panel = variablePanel(opened, await get("variable", { ...opened, name }, own), own);
    } catch (error) {
      if (error.code !== "unknown_variable") throw error;
      const back = button("Overview", () => amend({ name: null, slice: null }));
      return empty(`This checkpoint has no variable named ${name}.`, back);
    }
    panel.update(currentRoute().params);
    return panel.content;
  });
  return { content, update: (params) => panel?.update(params) };
}
