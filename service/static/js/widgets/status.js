// The states of anything that is fetched: loading, in progress, stopped, failed, or empty.

import { button, fill, h } from "../core/dom.js";
import { restoreFocus } from "../core/focus.js";
import { Problem } from "../core/problems.js";

/** A source of signals. Taking one aborts the one before, and `parent` aborts them all. */
export function successive(parent) {
  let latest;
  return () => {
    latest?.abort();
    latest = new AbortController();
    return AbortSignal.any([parent, latest.signal]);
  };
}

/** An element that shows progress, and then what `produce(signal, onProgress)` resolves to. */
export function loading(label, parentSignal, produce) {
  const element = h("div.loaded");
  const nextSignal = successive(parentSignal);

  async function run() {
    const signal = nextSignal();
    const bar = h("progress", { "aria-label": label });
    const percent = h("span.number");
    const stop = button("Stop", () => {
      nextSignal();
      const again = button("Start again", run);
      fill(element, empty("Stopped.", again));
      again.focus();
    });
    stop.hidden = true;
    const onProgress = (share) => {
      bar.value = share;
      stop.hidden = false;
      fill(percent, `${Math.floor(100 * share)}%`);
    };
    fill(element, h("div.waiting", h("span", { role: "status" }, label), bar, percent, stop));
    try {
      const content = await produce(signal, onProgress);
      if (signal.aborted) return;
      fill(element, content);
      restoreFocus();
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Problem)) reportError(error);
      fill(element, failure(error, button("Try again", run)));
    }
  }

  run();
  return element;
}

export function failure(error, ...actions) {
  const reference = [error.code, error.requestId && `request ${error.requestId}`].filter(Boolean);
  return h(
    "div.callout.bad",
    { role: "alert" },
    h("strong", error.title ?? "That did not work"),
    h("p", error.message),
    h("div.row", actions, h("small.muted", reference.join(" · "))),
  );
}

export function empty(text, ...actions) {
  return h("div.empty", h("p", text), actions);
}

/** A finding. `tone` is good, warn or bad. */
export function callout(tone, title, ...content) {
  return h("div.callout", { class: tone, role: "status" }, h("strong", title), content);
}
