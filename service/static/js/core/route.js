// The address holds all that a link must share: `#/view?name=value&...`.

/** Arrays repeat their key. null, undefined and false are left out. */
export function queryOf(values) {
  const query = new URLSearchParams();
  for (const [key, value] of Object.entries(values)) {
    for (const item of [value].flat()) {
      if (item !== null && item !== undefined && item !== false) query.append(key, item);
    }
  }
  return String(query).replace(/%(3A|2F|2C)/g, decodeURIComponent);
}

export function link(view, values = {}) {
  const query = queryOf(values);
  return `#/${view}${query && "?"}${query}`;
}

export function currentRoute() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const pairs = [...new URLSearchParams(query)];
  const tidied = pairs.map(([key, value]) => [key, isAddress(key) ? value.trimStart() : value]);
  return { view, params: new URLSearchParams(tidied) };
}

/** Whether a parameter or a field holds an address, around which a paste may bring spaces. */
export const isAddress = (key) => ["uri", "a", "b", "base", "against"].includes(key);

/** What opens a checkpoint. Spread it into every request and link, so that the view is kept. */
export function openedBy(params) {
  const [uri, view, base] = ["uri", "view", "base"].map((key) => params.get(key) || null);
  return { uri, view, base };
}

/** A base means the model view, as it does to the service. */
export const isModelView = ({ view, base }) => view === "model" || Boolean(base);

/** Goes to the current view with some parameters changed. Back undoes it. */
export function amend(changes) {
  location.hash = amended(changes);
}

/** Records what the view already shows, without a step in the history. */
export function remember(changes) {
  history.replaceState(history.state, "", amended(changes));
}

/** Each folder down to `uri`, and `uri` itself, as `{name, uri}`. */
export function ancestry(uri) {
  const [, root, path] = uri.match(/^([^/]*:\/\/)?(.*)$/s);
  if (!root) return [{ name: uri, uri }];
  const names = path.split("/").filter(Boolean);
  const below = names.map((name, at) => ({ name, uri: root + names.slice(0, at + 1).join("/") }));
  return [{ name: root, uri: root }, ...below];
}

export const nameOf = (uri) => ancestry(uri).at(-1).name;
export const parentOf = (uri) => ancestry(uri).at(-2)?.uri;

/** A link to the current view with some parameters changed. */
export function amended(changes) {
  const { view, params } = currentRoute();
  const kept = Object.fromEntries([...params.keys()].map((key) => [key, params.getAll(key)]));
  return link(view, { ...kept, ...changes });
}
