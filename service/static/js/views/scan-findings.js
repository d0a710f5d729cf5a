// The verdicts of a scan: what could not be read, the first jump, and the first NaN or Inf.

import { h } from "../core/dom.js";
import { formatCount, plural } from "../core/format.js";
import { amended } from "../core/route.js";
import { isSpoilt, lastGood, weightsAt } from "../data/runs.js";
import { allClear, someNames, within } from "../widgets/findings.js";
import { callout } from "../widgets/status.js";

export function scanFindings(scan, { finite, drift, name }, links) {
  const { checkpoints, masks } = scan;
  const unreadable = checkpoints.filter(({ error }) => error);
  const isComplete = scan.complete && !unreadable.length;
  const paths = unreadable.map(({ uri }) => within(scan.uri, uri));
  const isMissing = name !== null && !checkpoints.some(({ stats }) => stats.length);
  const reason =
    "Only -inf, or one infinite number, since the first step: not blamed unless it spreads.";
  return [
    !finite && (!drift || checkpoints.some(isSpoilt)) && offer(),
    paths.length > 0 &&
      callout("bad", `${plural(paths.length, "checkpoint")} could not be read`, someNames(paths)),
    scan.first_jump ? firstJump(scan, links) : noJump(scan, isComplete),
    scan.first_non_finite ? firstNonFinite(scan, links) : allFinite(scan, isComplete),
    masks.length > 0 && callout("plain", "Taken for masks", h("p", reason), someNames(masks)),
    isMissing && callout("warn", `No checkpoint has numbers named ${name}`),
  ];
}

function offer() {
  return h(
    "div.row",
    h("a.button", { href: amended({ drift: 1, finite: 1 }) }, "Find where it went bad"),
    h("span.muted", "Reads every value, to look for the first jump and the first NaN or Inf."),
  );
}

function firstJump(scan, links) {
  const { row, where, names } = culprit(scan, scan.first_jump, links);
  const href = links.compare(row.drift.previous, row.uri);
  const compare = h("a.button", { href }, "Compare with the step before");
  return callout("bad", `First jump: ${where}`, names, h("div.row", compare));
}

function noJump({ checkpoints }, isComplete) {
  const drifts = checkpoints.filter(({ drift }) => drift);
  if (drifts.some(({ drift }) => drift.relative_l2 === "NaN")) {
    return callout("warn", "No jump before NaN or Inf appears");
  }
  return drifts.length > 0 && allClear(isComplete, "No jump");
}

function firstNonFinite(scan, links) {
  const { row, where, names } = culprit(scan, scan.first_non_finite, links);
  const [good, bad] = [lastGood(scan.checkpoints, row), weightsAt(scan.checkpoints, row)];
  const href = good && bad && links.compare(good.uri, bad.uri);
  const compare = href && h("div.row", h("a.button", { href }, "Compare with the last good one"));
  return callout("bad", `First NaN or Inf: ${where}`, names, compare);
}

function allFinite({ checkpoints, masks }, isComplete) {
  const checked = checkpoints.filter(({ non_finite }) => non_finite).length;
  const title = `No ${masks.length ? "new " : ""}NaN or Inf in`;
  const count = plural(checked, "checkpoint");
  if (!checked) return null;
  if (isComplete) return callout("good", `${title} ${count}`);
  return callout("warn", `${title} what was examined of ${count}`);
}

function culprit(scan, { uri, step, variables }, links) {
  const row = scan.checkpoints.find((each) => each.uri === uri);
  const parameters = new Map(row.optimizer_state.map(({ name, parameter }) => [name, parameter]));
  const label = (name) => (parameters.has(name) ? `${name} (of ${parameters.get(name)})` : name);
  return {
    row,
    where: `${step === null ? "" : `step ${formatCount(step)}, `}${within(scan.uri, uri)}`,
    names: someNames(variables, (name) => h("a.name", { href: links.to(row, name) }, label(name))),
  };
}
