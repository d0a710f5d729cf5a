// A folder, with its checkpoints marked.

import { getAll } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { formatSize, formatTime } from "../core/format.js";
import { link, nameOf, remember } from "../core/route.js";
import { matcher } from "../data/name-tree.js";
import { badge, card, heading, linkButton, searchBox } from "../widgets/parts.js";
import { empty, loading } from "../widgets/status.js";
import { table } from "../widgets/table.js";

// A file, a TensorFlow prefix, or a folder on storage that cannot list: each may be a checkpoint.
const CANNOT_LIST = ["not_a_folder", "not_found", "failed_precondition"];

export function filesView(params, signal) {
  const uri = params.get("uri");
  const content = loading("Listing the folder", signal, async (own, onProgress) => {
    try {
      return folder(await getAll("files", { uri }, "entries", own, onProgress), params.get("q"));
    } catch (error) {
      if (!CANNOT_LIST.includes(error.code)) throw error;
      return location.replace(link("checkpoint", { uri }));
    }
  });
  return { content };
}

function folder({ uri, format, entries }, search) {
  const top = heading(
    nameOf(uri),
    null,
    linkButton("Scan as a run", "scan", { uri }),
    format && h("a.button.primary", { href: link("checkpoint", { uri }) }, `Open as ${format}`),
  );
  if (!entries.length) return [top, empty("This folder is empty.")];

  const ticked = new Set();
  const compareTicked = () => {
    const [a, b] = ticked;
    location.hash = link("diff", { a, b });
  };
  const compare = button("Compare two", compareTicked, { disabled: true });
  const tickBox = (entry) => {
    const onchange = () => {
      if (!ticked.delete(entry.uri)) ticked.add(entry.uri);
      compare.disabled = ticked.size !== 2;
    };
    const state = { checked: ticked.has(entry.uri), "aria-label": `Compare ${entry.name}` };
    return h("input", { type: "checkbox", onchange, ...state });
  };
  const columns = [
    { title: "Name", cell: entryLink, key: ({ name }) => name },
    { title: "Format", cell: (e) => e.format && badge(e.format), key: (e) => e.format ?? "" },
    {
      title: "Size",
      numeric: true,
      cell: (entry) => !entry.is_folder && formatSize(entry.size),
      key: ({ size }) => size,
    },
    {
      title: "Modified",
      numeric: true,
      cell: ({ modified }) => modified !== null && h("span.muted", formatTime(modified)),
      key: ({ modified }) => modified,
    },
    { title: "Compare", numeric: true, cell: (e) => (e.format || e.is_folder) && tickBox(e) },
  ];

  const listing = h("div");
  function show(text) {
    const matches = matcher(text);
    const rows = entries.filter(({ name }) => matches(name));
    fill(listing, rows.length ? table("Entries", columns, rows) : empty("No name matches."));
  }
  show(search ?? "");
  const filter = searchBox("Filter by name", search, (text) => {
    remember({ q: text || null });
    show(text);
  });
  return [top, card("Contents", [filter, compare], listing)];
}

/** Marks go by names alone, so any file may be tried as a checkpoint. */
function entryLink({ name, uri, is_folder, format }) {
  const kind = is_folder ? "folder" : format ? "checkpoint" : "file";
  return h(
    "a.name",
    { class: kind, href: link(is_folder ? "files" : "checkpoint", { uri }) },
    name,
  );
}
