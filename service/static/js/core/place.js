// Where someone was in a view, so that it is as they left it when they go back to it.

const MOST_KEPT = 100;
const places = new Map();

/** Makes this step of the history a new visit. */
export function forgetPlace() {
  history.replaceState(null, "");
}

/** The place of the view that is being drawn. It may keep more of its own in `state`. */
export function keptPlace(signal) {
  // The key is on this step of the history, so a new visit to the same address starts afresh.
  const key = history.state?.place ?? Math.random();
  history.replaceState({ place: key }, "");
  const place = places.get(key) ?? { state: {}, top: null };
  places.set(key, place);
  if (places.size > MOST_KEPT) places.delete(places.keys().next().value);

  function restore() {
    if (signal.aborted) return;
    if (document.activeElement.matches("main")) {
      document.getElementById(place.focused)?.focus({ preventScroll: true });
    }
    if (place.top !== null) scrollTo(0, place.top);
    signal.addEventListener("abort", () => {
      Object.assign(place, { top: scrollY, focused: document.activeElement.id });
    });
  }
  return { state: place.state, restoreSoon: () => requestAnimationFrame(restore) };
}
