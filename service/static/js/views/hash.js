// The digests of a checkpoint's variables, and the lock file that records them.

import { work } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { saveBlob } from "../core/download.js";
import { formatCount, formatShape, plural } from "../core/format.js";
import { nameOf, openedBy } from "../core/route.js";
import { lockText } from "../data/lock.js";
import { matcher } from "../data/names.js";
import { proseTable, skippedCard } from "../widgets/findings.js";
import { notes } from "../widgets/notes.js";
import { badge, card, searchBox, variableLink } from "../widgets/parts.js";
import { callout, empty, loading } from "../widgets/status.js";
import { field, workForm, workHeading } from "../widgets/work-form.js";

export function hashView(params, signal) {
  const opened = openedBy(params);
  const globs = (key) => params.getAll(key).filter(Boolean);
  const asked = { ...opened, include: globs("include"), exclude: globs("exclude") };
  const chooser = workForm(
    "hash",
    opened,
    h(
      "div.row.fields",
      field("Only names like", "include", params, { placeholder: "model.*" }),
      field("Leave out names like", "exclude", params, { placeholder: "optimizer.*" }),
      h("button.primary", { id: "hash" }, "Hash"),
    ),
  );
  const result = loading("Hashing", signal, async (own, onProgress) => {
    const hashed = await work("hash", asked, own, onProgress);
    return [
      whole(hashed, asked),
      notes(hashed),
      lockCard(hashed, asked, opened),
      skippedCard("Skipped", hashed.skipped),
      variablesCard(hashed.variables, opened),
    ];
  });
  return { title: "Hash", content: [workHeading(opened, "hash"), chooser, result] };
}

function whole({ algorithm, digest, variables, skipped, complete }, { include, exclude }) {
  const noun = include.length || exclude.length ? "chosen variable" : "variable";
  const read = skipped.length ? `${formatCount(variables.length - skipped.length)} of ` : "";
  const what = `${read}${plural(variables.length, noun)}`;
  return callout(
    complete ? "accent" : "warn",
    complete ? `Digest of ${what}` : `Digest of what was examined: ${what}`,
    h("p.digest", digest),
    h("p", `${algorithm} of names, dtypes, shapes and values: the same in any format or sharding.`),
  );
}

function lockCard(result, asked, opened) {
  const save = () => {
    const file = new Blob([lockText(result, asked)], { type: "application/octet-stream" });
    saveBlob(file, `${nameOf(opened.uri).replace("://", "")}.lock`);
  };
  return workForm(
    "verify",
    opened,
    h("h2", "Lock file"),
    h("p.muted", "A lock records every digest, so that Verify can name what has changed since."),
    h(
      "div.row.fields",
      button("Save the lock file", save),
      field("Check against a lock file", "against", new URLSearchParams(), {
        required: true,
        placeholder: "mount://model.lock",
      }),
      h("button", "Check"),
    ),
  );
}

function variablesCard(variables, opened) {
  const digestOf = ({ digest }) => (digest ? h("code", digest) : badge("not read", "warn"));
  const columns = [
    { title: "Name", cell: ({ name }) => variableLink(opened, name), key: ({ name }) => name },
    { title: "Shape", cell: ({ shape }) => h("span.muted", formatShape(shape)) },
    { title: "Dtype", cell: ({ dtype }) => h("span.muted", dtype) },
    { title: "Digest", cell: digestOf, key: ({ digest }) => digest ?? "" },
  ];
  const listing = h("div");
  const show = (text) => {
    const matches = matcher(text);
    const rows = variables.filter(({ name, digest }) => matches(name) || digest === text.trim());
    fill(listing, rows.length ? proseTable("Variables", columns, rows) : empty("Nothing matches."));
  };
  show("");
  return card("Variables", searchBox("Filter by name", null, show), listing);
}
