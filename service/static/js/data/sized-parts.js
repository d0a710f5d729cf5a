// The document of /sizes as nested nodes, for a treemap.

import { TENSORFLOW_SUFFIX } from "./names.js";

/**
 * A node has `parts` entries, which start after `skipped` larger ones. Its `children` are only
 * those that the service found large enough to send.
 */
export function sizedParts({ levels, parts, nbytes }, skipped) {
  const byPrefix = new Map(levels.map((level) => [level.prefix, level]));

  function node(entry, parent) {
    const variable = entry.dtype !== null;
    const level = variable ? null : byPrefix.get(entry.name);
    const made = { entry, parent, variable, path: entry.name, nbytes: Number(entry.nbytes) };
    const children = level?.entries.map((each) => node(each, made)) ?? [];
    return Object.assign(made, { children, parts: level?.total, skipped: 0 });
  }

  const top = node({ name: levels[0].prefix, dtype: null, nbytes }, null);
  return Object.assign(top, { parts, skipped });
}

/** What follows `prefix` in a branch's name. */
export const branchLabel = (name, prefix) => name.slice(prefix.length, -1) || '""';

/** What follows `prefix` in a variable's name, without the steps at its end that say nothing. */
export function shortName(name, prefix) {
  const rest = name.slice(prefix.length);
  return rest.replace(TENSORFLOW_SUFFIX, "").replace(/[./]weight$/, "") || rest;
}
