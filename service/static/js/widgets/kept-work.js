// Long work whose result comes back from memory on Back, and then says that it is not fresh.

import { apiUrl, work } from "../core/api.js";
import { button, h } from "../core/dom.js";
import { keptPlace } from "../core/place.js";
import { callout, loading } from "./status.js";
import { runAgain } from "./work-form.js";

const MOST_KEPT = 4; // A result can have a million rows.
let kept = [];

/** As `loading`, for what `report(result, signal)` makes of the reply of `route`. */
export function keptWork(label, route, asked, signal, report) {
  const { state, restoreSoon } = keptPlace(signal);
  const url = apiUrl(route, asked);
  return loading(label, signal, async (own, onProgress) => {
    const earlier = kept.find((each) => each.state === state && each.url === url);
    const time = new Date();
    const result = earlier ? earlier.result : await work(route, asked, own, onProgress);
    if (!earlier) kept = [...kept, { state, url, time, result }].slice(-MOST_KEPT);
    restoreSoon();
    return [earlier && reminder(earlier.time), report(result, own)];
  });
}

function reminder(time) {
  const text = `This is the result of ${time.toLocaleString()}. The files may have changed since.`;
  return callout("hint kept", "From earlier", h("div.row", text, button("Run again", runAgain)));
}
