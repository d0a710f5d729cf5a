// A folder or an archive, with its checkpoints marked.

import { getAll } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { formatCount, formatSize, formatTime } from "../core/format.js";
import { keptPlace } from "../core/place.js";
import { link, nameOf, remember } from "../core/route.js";
import { matcher } from "../data/names.js";
import { badge, card, heading, linkButton, searchBox } from "../widgets/parts.js";
import { empty, loading } from "../widgets/status.js";
import { table } from "../widgets/table.js";

// A file, a TensorFlow prefix, or a folder on storage that cannot list: each may be a checkpoint.
const CANNOT_LIST = ["not_a_folder", "not_found", "failed_precondition"];
// A path to one of these is the file. Only with a slash after it is it a folder.
const ARCHIVE = /\.(zip|tar|tgz|tbz2?|txz|tzst|nemo|mar)(\.(gz|bz2|xz|zst|lz4))?$/i;

export function filesView(params, signal) {
  const uri = params.get("uri");
  const place = keptPlace(signal);
  const content = loading("Listing the folder", signal, async (own, onProgress) => {
    try {
      const listed = ARCHIVE.test(uri) && !uri.endsWith(".pth.tar") ? `${uri}/` : uri;
      const page = await getAll("files", { uri: listed }, "entries", own, onProgress);
      place.restoreSoon();
      return folder(page, params, place.state);
    } catch (error) {
      if (!CANNOT_LIST.includes(error.code)) throw error;
      return location.replace(link("checkpoint", { uri }));
    }
  });
  return { content };
}

function folder({ uri, format, entries }, params, state) {
  const top = heading(
    nameOf(uri),
    format && `This folder opens as one checkpoint, in the ${format} format.`,
    linkButton("Scan as a run", "scan", { uri }),
    openButton(uri, format, entries),
  );
  if (!entries.length) return [top, empty("This folder is empty.")];

  const ticked = (state.ticked ??= new Set());
  const compareTicked = () => {
    const [a, b] = ticked;
    location.hash = link("diff", { a, b });
  };
  const compare = button("Compare two", compareTicked, { disabled: ticked.size !== 2 });
  const tickBox = (entry) => {
    const onchange = () => {
      if (!ticked.delete(entry.uri)) ticked.add(entry.uri);
      compare.disabled = ticked.size !== 2;
    };
    const labels = { checked: ticked.has(entry.uri), "aria-label": `Compare ${entry.name}` };
    return h("input", { type: "checkbox", onchange, ...labels });
  };
  const columns = [
    { title: "Name", cell: entryLink, key: ({ name }) => name },
    { title: "Format", cell: entryMarks, key: (entry) => entry.format ?? "" },
    {
      title: "Size",
      numeric: true,
      cell: (entry) => !entry.is_folder && formatSize(entry.size),
      key: ({ size }) => size,
    },
    {
      title: "Modified",
      numeric: true,
      minor: true,
      cell: ({ modified }) => modified !== null && h("span.muted", formatTime(modified)),
      key: ({ modified }) => modified,
    },
    { title: "Compare", numeric: true, cell: tickBox },
  ];

  const listing = h("div");
  state.sort = params.get("sort");
  const onSort = (sort) => remember({ sort });
  function show(text) {
    const matches = matcher(text);
    const rows = entries.filter(({ name }) => matches(name));
    const found = rows.length > 0 && table("Entries", columns, rows, { state, onSort });
    fill(listing, found || empty("No name matches."));
  }
  show(params.get("q") ?? "");
  const filter = searchBox("Filter by name", params.get("q"), (text) => {
    remember({ q: text || null });
    state.shown = 0;
    show(text);
  });
  return [top, card("Contents", [filter, compare], listing)];
}

/** A folder without a mark may still open, unless it is plainly several checkpoints. */
function openButton(uri, format, entries) {
  if (format) return h("a.button.primary", { href: link("checkpoint", { uri }) }, "Open");
  const isSeveral = entries.filter((entry) => entry.format).length > 1;
  return entries.length > 0 && !isSeveral && linkButton("Try to open", "checkpoint", { uri });
}

/** A mark may be missing, so any file can be tried as a checkpoint, and none is greyed out. */
function entryLink({ name, uri, is_folder, is_archive, format, part }) {
  const isEntered = is_folder || is_archive;
  const kind = isEntered ? "folder" : format && !part ? "checkpoint" : "file";
  const href = link(isEntered ? "files" : "checkpoint", { uri: is_archive ? `${uri}/` : uri });
  return h("a.name", { id: `entry-${encodeURI(name.toWellFormed())}`, class: kind, href }, name);
}

function entryMarks({ name, uri, is_folder, is_archive, format, part }) {
  const open = (target, label, what) =>
    h("a", { href: link("checkpoint", { uri: target }), "aria-label": `${label} ${what}` }, label);
  return h(
    "span.marks",
    format && badge(format, "accent"),
    is_archive && badge("archive"),
    part && h("span.muted", describePart(part)),
    (is_archive || (is_folder && format)) && open(uri, "Open", name),
    part?.whole && open(part.whole, "Open all", `that ${name} is part of`),
  );
}

function describePart({ kind, number, total }) {
  if (number === null) return "one of several files";
  return `${kind} ${formatCount(number)}${total ? ` of ${formatCount(total)}` : ""}`;
}
