// Drift, loss and a followed variable over the steps, with plots of their own for each run.

import { button, fill, h } from "../core/dom.js";
import { formatCount, formatNumber, formatSize } from "../core/format.js";
import { remember } from "../core/route.js";
import {
  hasNonFinite,
  isSpoilt,
  linesWith,
  statsOf,
  weightsOf,
  withoutStep,
} from "../data/runs.js";
import { within } from "../widgets/findings.js";
import { linePlot } from "../widgets/line-plot.js";
import { card, setLeft } from "../widgets/parts.js";
import { successive } from "../widgets/status.js";

const RUNS_AT_ONCE = 6;

// A measure gives its value `of` a row, and perhaps the `variable` that its point leads to.
const culprit = ({ non_finite, drift }) =>
  non_finite?.[0] ?? drift?.leapt[0] ?? drift?.top[0]?.name;
const TRAINING = [
  { title: "Drift", of: ({ drift }) => drift?.relative_l2, variable: culprit, mayBeLog: true },
  { title: "Loss", of: ({ loss }) => loss, variable: culprit, mayBeLog: true },
];
const GENERAL = [
  {
    key: "bad",
    title: "Non-finite variables",
    of: ({ non_finite }) => non_finite?.length,
    variable: culprit,
    whole: true,
  },
  { key: "size", title: "Size", of: ({ nbytes }) => nbytes, whole: true, format: formatSize },
];
const STATISTICS = [
  { key: "l2", title: "L2 norm" },
  { key: "mean", title: "Mean" },
  { key: "std", title: "Std" },
  { key: "min", title: "Min" },
  { key: "max", title: "Max" },
  { key: "nan", title: "NaN count", whole: true },
  { key: "inf", title: "Inf count", whole: true },
  { key: "zeros", title: "Zero count", whole: true },
];

const has = (measure) => (row) => (measure.of(row) ?? null) !== null;

export function scanPlots(scan, params, links, signal) {
  const rows = scan.checkpoints;
  const names = [...new Set(rows.flatMap(({ stats }) => stats.map(({ name }) => name)))];
  const training = TRAINING.filter((measure) => rows.some(has(measure)));
  const draw = (lines, measures, own) => runs(scan, lines, measures, links, own);
  const hint = h("span.muted", "Drift is the relative L2 of the weights since the step before");
  return [
    training.length > 0 && card("Drift and loss", hint, draw(weightsOf(rows), training, signal)),
    (names.length > 0 || !training.length) && chosenMeasure(rows, names, params, draw, signal),
  ];
}

function chosenMeasure(rows, names, params, draw, signal) {
  const general = GENERAL.filter((measure) => rows.some(has(measure)));
  const measures = [...(names.length ? STATISTICS : []), ...general];
  if (!measures.length || !(names.length || weightsOf(rows).length)) return null;
  const body = h("div");
  const nextSignal = successive(signal);
  const choice = (label, key, options) => {
    const onchange = ({ target }) => {
      remember({ [key]: target.value });
      show();
    };
    const each = ([value, text]) =>
      h("option", { value, selected: value === params.get(key) }, text);
    return h("select", { "aria-label": label, onchange }, options.map(each));
  };
  const titles = measures.map(({ key, title }) => [key, title]);
  const which = choice("Measure", "measure", titles);
  const followed = choice("Variable", "followed", [...new Set(names).entries()]);
  followed.hidden = !names.length;

  function show() {
    const [measure, name] = [measures[which.selectedIndex], followed.value];
    const own = {
      ...measure,
      of: (row) => statsOf(row, name)?.[measure.key],
      variable: () => name,
      followed: name,
    };
    const [lines, drawn] = measure.of ? [weightsOf(rows), measure] : [linesWith(rows, name), own];
    const leavesOut = !measure.whole && rows.some((row) => hasNonFinite(statsOf(row, name) ?? {}));
    const remark = leavesOut && h("p.muted", "This measure leaves out NaN and Inf.");
    fill(body, draw(lines, [drawn], nextSignal()), remark);
  }

  show();
  const hasSteps = rows.some(({ step }) => step !== null);
  return card(hasSteps ? "Over steps" : "In order", [followed, which], body);
}

/** The plots of each line, a few lines at a time. Those that went wrong come first. */
function runs(scan, lines, measures, links, signal) {
  const isTroubled = (line) => line.some((row) => isSpoilt(row) || row.drift?.leapt.length);
  const waiting = lines
    .filter((line) => measures.some((measure) => line.some(has(measure))))
    .sort((first, second) => isTroubled(second) - isTroubled(first));
  const shown = h("div.stack");
  const more = button("", showMore, { class: "more" });

  function section(line) {
    const name = withoutStep(within(scan.uri, line[0].uri), line[0].step);
    const present = measures.filter((measure) => line.some(has(measure)));
    const plots = present.map((measure) => plot(scan, line, measure, links, signal));
    const title = lines.length > 1 && h("h3.name", name);
    return h("section.stack.tight", { "aria-label": name }, title, h("div.plots", plots));
  }

  function showMore() {
    shown.append(...waiting.splice(0, RUNS_AT_ONCE).map(section));
    setLeft(more, waiting.length);
  }

  showMore();
  return h("div", shown, more);
}

function plot(scan, line, measure, links, signal) {
  const { title, format = (value) => formatNumber(value, 7) } = measure;
  // Some loops count their steps anew in each epoch.
  const hasSteps = line.every(({ step }, at) => step !== null && !(step <= line[at - 1]?.step));
  // Another variable that the glob matches, such as a mask, is no reason to mark this plot.
  const spoilt = (row) =>
    isSpoilt({ ...row, stats: row.stats.filter(({ name }) => name === measure.followed) });
  const xs = line.map(({ step }, at) => (hasSteps ? Number(step) : at + 1));
  const point = (row, at) => {
    const name = measure.variable?.(row);
    const parts = [within(scan.uri, row.uri), `${title}: ${format(measure.of(row))}`, name];
    return {
      x: xs[at],
      y: Number(measure.of(row)),
      text: parts.filter(Boolean).join(" · "),
      href: links.to(row, name),
      tone: (spoilt(row) && "bad") || (row.drift?.leapt.length > 0 && "warn"),
    };
  };
  const mark = (text, tone, test) => {
    const at = line.findIndex(test);
    const where = hasSteps && at >= 0 ? `: step ${formatCount(xs[at])}` : "";
    return at >= 0 && { x: xs[at], text: text + where, tone };
  };
  const spoiltState = scan.checkpoints.filter((row) => row.series === null && spoilt(row));
  const isBad = (row) =>
    spoilt(row) || (hasSteps && spoiltState.some((x) => x.run === row.run && x.step === row.step));
  const options = {
    label: title,
    points: line.flatMap((row, at) => (has(measure)(row) ? point(row, at) : [])),
    marks: [
      mark("first jump", "warn", ({ drift }) => drift?.leapt.length),
      mark("first NaN or Inf", "bad", isBad),
    ].filter(Boolean),
    xs,
    formatY: format,
    wholeY: measure.whole,
    mayBeLog: measure.mayBeLog,
  };
  return h("div.stack.tight", linePlot(options, signal));
}
