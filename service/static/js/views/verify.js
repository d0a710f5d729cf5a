// Whether a checkpoint is whole, and the one that a lock file records.

import { h } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { inPageWords } from "../core/problems.js";
import { amended, link, nameOf, openedBy } from "../core/route.js";
import { allClear, proseTable, skippedCard, someNames, within } from "../widgets/findings.js";
import { keptWork } from "../widgets/kept-work.js";
import { notes } from "../widgets/notes.js";
import { badge, card, figures, variableLink } from "../widgets/parts.js";
import { callout } from "../widgets/status.js";
import { table } from "../widgets/table.js";
import { address, field, isOn, option, workForm, workHeading } from "../widgets/work-form.js";

export function verifyView(params, signal) {
  const opened = openedBy(params);
  const finite = isOn(params, "finite");
  const allow_masks = finite && isOn(params, "allow_masks");
  const asked = { ...opened, finite, allow_masks, against: address(params, "against") };
  const chooser = workForm(
    "verify",
    opened,
    h(
      "div.row.fields",
      field("Check against a lock file", "against", params, { placeholder: "mount://model.lock" }),
      option("Also look for NaN and Inf", "finite", params),
      finite && option("Allow masks", "allow_masks", params),
      h("button.primary", { id: "verify" }, "Verify"),
    ),
  );
  const result = keptWork("Verifying", "verify", asked, signal, (found) => report(found, asked));
  return { title: "Verify", content: [workHeading(opened, "verify"), chooser, result] };
}

function report(result, asked) {
  // A lock chooses the view, unless the address does.
  const view = asked.view ?? (result.against?.view === "model" ? "model" : null);
  const opened = { uri: result.uri, view, base: asked.base };
  // The verdict itself offers to allow masks.
  const remaining = result.notes.filter((note) => !note.includes("--allow-masks"));
  return [
    result.ok ? passed(result, asked) : failed(result, asked),
    notes({ ...result, notes: remaining }),
    result.format && h("section.card", { "aria-label": "Summary" }, totals(result)),
    result.against && lockCard(result.against),
    !result.ok && problemsCard(result, opened),
    skippedCard("Skipped", result.skipped),
    result.others.length > 0 && othersCard(result, asked),
  ];
}

function passed({ complete, against, masks, no_checksum, variables, others }, { finite }) {
  const hasValues = finite && (variables > 0 || others.some((other) => other.variables));
  const isUnproven = !against && no_checksum > 0;
  return allClear(
    complete,
    "No problems found",
    against && h("p", "It matches the lock."),
    hasValues && h("p", `No NaN or Inf was found${masks.length ? " outside masks" : ""}.`),
    isUnproven &&
      h("p", "Where no checksum is stored, a changed value cannot be told from a true one."),
  );
}

function failed({ problems, masks }, { allow_masks }) {
  const isOne = masks.length === 1;
  const some = `${formatCount(masks.length)} of them`;
  const which = masks.length < problems.length ? some : isOne ? "This" : "These";
  const look = `${which} ${isOne ? "looks like a mask" : "look like masks"}`;
  const offer = [
    h("p", `${look}: only -inf, or one infinite number. Models store such values on purpose.`),
    someNames(masks),
    h("div.row", h("a.button", { href: amended({ allow_masks: 1 }) }, "Allow masks")),
  ];
  const title = `${plural(problems.length, "problem")} found`;
  return callout("bad", title, masks.length > 0 && !allow_masks && offer);
}

function totals(result) {
  const { skipped } = result;
  const published = result.published.filter(({ ok }) => ok).length;
  const entries = [
    ["Files", formatCount(result.files), result.format],
    ["Variables", formatCount(result.variables)],
    ["Passed a checksum", formatCount(result.checksum_good)],
    ["Have no checksum", formatCount(result.no_checksum)],
    ["Other good checksums", formatCount(result.other_checksums)],
    published > 0 && ["Files as published", formatCount(published)],
    skipped.length > 0 && ["Not examined", formatCount(skipped.length), null, "warn"],
  ];
  return figures(entries.filter(Boolean));
}

function lockCard({ lock, digest, view, matching, changed, missing, extra }) {
  const count = (label, { length }) => [label, formatCount(length), null, length > 0 && "bad"];
  return card(
    "Lock",
    h("span.muted", `${nameOf(lock)}, of the ${view} view`),
    h("code", digest),
    figures([
      ["As locked", formatCount(matching)],
      count("Changed", changed),
      count("Missing", missing),
      count("Extra", extra),
    ]),
  );
}

function problemsCard({ problems, masks }, opened) {
  const masked = new Set(masks);
  const isMask = ({ code, variable }) => code === "non_finite" && masked.has(variable);
  const kind = (each) =>
    isMask(each) ? badge("like a mask", "warn") : badge(each.code.replaceAll("_", " "), "bad");
  const name = ({ code, variable }) =>
    code === "missing" ? h("span.name", variable) : variableLink(opened, variable);
  const columns = [
    { title: "Kind", cell: kind },
    { title: "Variable", cell: (problem) => problem.variable !== null && name(problem) },
    { title: "What is wrong", cell: ({ message }) => h("span.prose", inPageWords(message)) },
  ];
  const masksLast = problems.toSorted((first, second) => isMask(first) - isMask(second));
  return card("Problems", null, proseTable("Problems", columns, masksLast));
}

function othersCard({ others }, asked) {
  const state = ({ ok, format }) => {
    if (!ok) return badge("has a problem", "bad");
    return format ? badge("no problem found", "plain") : badge("not examined", "warn");
  };
  const name = ({ uri }) =>
    h("a.name", { href: link("checkpoint", { uri, view: asked.view }) }, within(asked.uri, uri));
  const columns = [
    { title: "Checkpoint", cell: name },
    { title: "Format", cell: ({ format }) => h("span.muted", format) },
    { title: "Variables", numeric: true, cell: ({ variables }) => formatCount(variables) },
    { title: "No checksum", numeric: true, cell: ({ no_checksum }) => formatCount(no_checksum) },
    { title: "State", cell: state },
  ];
  return card("Beside it", null, table("Beside it", columns, others));
}
