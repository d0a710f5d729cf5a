// Notices that a checkpoint was replaced while it was on screen, from the version on each reply.

const seen = new Map();
let onChange = null;

/** Starts afresh, as a view is drawn. `listener` is called if two replies for it disagree. */
export function watchVersions(listener) {
  seen.clear();
  onChange = listener;
}

/** Throws if `version` is not that of the earlier replies about the checkpoint that `url` names. */
export function checkVersion(url, version) {
  if (!version || !onChange) return;
  const query = new URL(url, location.href).searchParams;
  const key = JSON.stringify(["uri", "view", "base"].map((name) => query.get(name)));
  if (!seen.has(key)) seen.set(key, version);
  if (seen.get(key) === version) return;
  onChange();
  throw new DOMException("The checkpoint changed.", "AbortError");
}
