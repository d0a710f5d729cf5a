// Whoever uses the keyboard carries on from the same control after it is drawn again.

let wanted = null;

/** Runs `redraw`. If that removes the focused control, the focus waits for one with its id. */
export function keepingFocus(redraw) {
  const before = document.activeElement;
  const id = before.closest("[id]")?.id;
  redraw();
  if (before.isConnected) return;
  focusMain();
  wanted = id;
  restoreFocus();
}

/** For content that arrives late. It never takes the focus from where someone has moved it. */
export function restoreFocus() {
  if (!wanted || !document.activeElement.matches("main")) return;
  document.getElementById(wanted)?.focus({ preventScroll: true });
}

export function focusMain() {
  wanted = null;
  document.querySelector("main").focus({ preventScroll: true });
}

/** Actions for `keys` that move the focus among what `selector` finds in `container()`. */
export function arrowsAmong(container, selector) {
  const step = (by) => () => {
    const all = [...container().querySelectorAll(selector)];
    all.at((all.indexOf(document.activeElement) + by) % all.length)?.focus();
  };
  return { ArrowRight: step(1), ArrowDown: step(1), ArrowLeft: step(-1), ArrowUp: step(-1) };
}
