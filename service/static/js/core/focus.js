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
