// Shows the view that the address names. Leaving a view aborts all that it has under way.

import { button, fill, h } from "./core/dom.js";
import { focusMain, keepingFocus } from "./core/focus.js";
import { addMastheadTools } from "./core/masthead.js";
import { ancestry, currentRoute, link, nameOf, openedBy, queryOf } from "./core/route.js";
import { watchVersions } from "./core/versions.js";
import { auditView } from "./views/audit.js";
import { checkpointView } from "./views/checkpoint.js";
import { diffView } from "./views/diff.js";
import { filesView } from "./views/files.js";
import { hashView } from "./views/hash.js";
import { mountsView } from "./views/mounts.js";
import { scanView } from "./views/scan.js";
import { verifyView } from "./views/verify.js";
import { linkButton } from "./widgets/parts.js";
import { empty, failure, successive } from "./widgets/status.js";

// A view takes (params, signal) and gives {title, content}. With `update` too, it is kept for as
// long as only parameters other than `uri`, `view` and `base` change.
const VIEWS = new Map([
  ["", mountsView],
  ["files", filesView],
  ["checkpoint", checkpointView],
  ["verify", verifyView],
  ["audit", auditView],
  ["hash", hashView],
  ["scan", scanView],
  ["diff", diffView],
]);
const WITHOUT_URI = ["", "diff"];

const main = document.querySelector("main");
const nextSignal = successive(new AbortController().signal);
let shown = null;

function showRoute() {
  const { view, params } = currentRoute();
  const uri = params.get("uri");
  if (shown?.view === view && shown.opened === queryOf(openedBy(params))) {
    keepingFocus(() => (shown.update ? shown.update(params) : draw(view, uri, params)));
  } else {
    draw(view, uri, params);
    scrollTo(0, 0);
    focusMain();
  }
}

function draw(view, uri, params) {
  const render = ((uri || WITHOUT_URI.includes(view)) && VIEWS.get(view)) || unknownView;
  watchVersions(withdraw);
  shown = { view, opened: queryOf(openedBy(params)), ...render(params, nextSignal()) };
  document.title = [shown.title, uri && nameOf(uri), "ckptlens"].filter(Boolean).join(" · ");
  fill(document.getElementById("crumbs"), uri && crumbs(openedBy(params), view));
  fill(main, h("div.page", { class: `${view || "mounts"}-view` }, shown.content));
}

/** Nothing that is on screen, or on its way, can be trusted to go with the rest. */
function withdraw() {
  nextSignal();
  shown = null;
  const message = "It was replaced after this page read it, so what was shown is out of date.";
  const reload = button("Reload", showRoute);
  fill(main, h("div.page", failure({ title: "This file changed", message }, reload)));
  reload.focus();
}

function unknownView() {
  return { title: "Not found", content: empty("There is no such page.", linkButton("Start", "")) };
}

function crumbs(opened, view) {
  const steps = ancestry(opened.uri);
  const crumb = (step) => {
    const isLast = step === steps.at(-1);
    const isCheckpoint = isLast && view !== "files" && view !== "scan";
    const href = isCheckpoint ? link("checkpoint", opened) : link("files", { uri: step.uri });
    return h("li", h("a", { href, "aria-current": isLast ? "location" : null }, step.name));
  };
  return h("ol", steps.map(crumb));
}

function focusSearch(event) {
  const search = main.querySelector("[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input:not([type=checkbox])")) return;
  event.preventDefault();
  search.select();
  search.focus();
}

// Content arrives after the browser would have scrolled, so views keep their own places.
history.scrollRestoration = "manual";
addMastheadTools();
addEventListener("hashchange", showRoute);
addEventListener("keydown", focusSearch);
showRoute();
