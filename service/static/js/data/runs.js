// Sorts the rows of a scan into lines: one file of one run, from step to step.

import { ancestry } from "../core/route.js";

const STEP_NAME = /(?:step|iter|iteration|update|epoch|checkpoint|ckpt)s?[-_=.]?\d|-ba\d|^\d+k?$/i;
// As in `100/default/shard`. A number further up is more likely a year, or the name of the run.
const MOST_BELOW_STEP = 2;

/** The folder that holds the other steps of a checkpoint: for `run/checkpoint-9/a.pt`, `run`. */
export function runOf(uri) {
  const [root, ...below] = ancestry(uri);
  const isStep = ({ name }) => STEP_NAME.test(name);
  let at = below.findLastIndex(isStep);
  if (at < 0 || below.length - 1 - at > MOST_BELOW_STEP) at = below.length - 1;
  // As in `checkpoint-9/global_step9`.
  const stepOf = ({ name }) => name.match(/(\d+)\D*$/)?.[1];
  while (at > 0 && isStep(below[at - 1]) && stepOf(below[at - 1]) === stepOf(below[at])) at--;
  return (below[at - 1] ?? root).uri;
}

/** The weights of each run. Where no path has a step, all rows make one line, in their order. */
export function weightsOf(rows) {
  if (rows.every(({ step }) => step === null)) return [rows];
  const weights = rows.filter(({ series }) => series !== null);
  return [...Map.groupBy(weights, ({ series }) => series).values()];
}

/** The lines that hold a variable: those of weights or, if none does, those of training state. */
export function linesWith(rows, name) {
  const holds = (row) => statsOf(row, name);
  const weights = weightsOf(rows).filter((line) => line.some(holds));
  if (weights.length) return weights;
  const file = ({ run, uri, step }) => (step === null ? uri : `${run}/${withoutStep(uri, step)}`);
  return [...Map.groupBy(rows.filter(holds), file).values()];
}

export const statsOf = (row, name) => row.stats.find((each) => each.name === name);

/** A path with `*` for its step. */
export const withoutStep = (path, step) =>
  path.replace(new RegExp(`(?<![\\d.])0*${step}(?!\\d)|(?<=\\D\\.)0*${step}(?!\\d)`, "g"), "*");

/** Whether anything that was read of a checkpoint is NaN or Inf, other than a mask. */
export function isSpoilt({ non_finite, drift, stats }) {
  if (non_finite) return non_finite.length > 0;
  return drift?.relative_l2 === "NaN" || stats.some(hasNonFinite);
}

export const hasNonFinite = ({ nan, inf }) => nan > 0 || inf > 0;

/** The weights that were saved with `row`, which may itself be training state. */
export function weightsAt(rows, row) {
  if (row.series !== null || row.step === null) return row;
  const isBeside = ({ run, step }) => run === row.run && step === row.step;
  return rows.find((each) => each.series !== null && isBeside(each));
}

/** The latest weights of the same run, before `row`, that were read and found finite. */
export function lastGood(rows, row) {
  const lines = weightsOf(rows);
  const bad = weightsAt(rows, row) ?? row;
  // Weights without a step, such as the final ones, belong to a run only if there is just one.
  const line = lines.find((each) => each.includes(bad)) ?? (lines.length === 1 ? lines[0] : []);
  const earlier = new Set(rows.slice(0, rows.indexOf(bad)));
  return line.findLast((each) => earlier.has(each) && each.non_finite?.length === 0);
}
