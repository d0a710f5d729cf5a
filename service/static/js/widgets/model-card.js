// What model a checkpoint holds, and then what tensors stand for it. See /checkpoint.

import { h } from "../core/dom.js";
import { formatCompact, formatCount, formatSize, plural } from "../core/format.js";
import { figures } from "./parts.js";

const MOST_TIES = 4;

export function modelCard(summary) {
  const { model, format, files, steps } = summary;
  const isModel = Boolean(model.parameters || model.architecture);
  const contents = figures([
    ["Format", format],
    ["Files", formatCount(files.length), formatSize(model.file_bytes)],
    ["Variables", formatCount(summary.variables), plural(summary.dtypes.length, "dtype")],
    ["Elements", formatCompact(summary.parameters), inFull(summary.parameters)],
    ["Size", formatSize(summary.nbytes), plural(summary.nbytes, "byte")],
  ]);
  const noSteps = summary.view === "model" && ["None: these are the stored tensors."];
  return h(
    "section.card.model-card",
    { "aria-label": "Summary" },
    isModel && [architecture(model), weights(model)],
    remarks([
      ["An estimate", model.estimate_reasons],
      ["Not counted", leftOut(model)],
      ["Tied", ties(model)],
      ["Steps", steps.length ? steps : noSteps || []],
    ]),
    h("div.contents", { class: isModel && "compact" }, contents),
  );
}

function architecture({ architecture: name, layers, experts, width, vocabulary, context }) {
  const sizes = [
    layers && plural(layers, "layer"),
    experts && plural(experts, "expert"),
    width && `width ${formatCount(width)}`,
    vocabulary && `vocabulary ${formatCount(vocabulary)}`,
    context && `context ${formatCount(context)}`,
  ];
  return name && h("header", h("h2", name), h("p.muted", sizes.filter(Boolean).join(" · ")));
}

function weights({ parameters, is_estimate: isEstimate, memory, quantization }) {
  const about = isEstimate ? "about " : "";
  const [wide, middling, narrow] = [memory.bits_16, memory.bits_8, memory.bits_4].map(formatSize);
  const otherwise = `as stored; ${wide} at 16 bits, ${middling} at 8, ${narrow} at 4`;
  return figures([
    ["Parameters", about + formatCompact(parameters), inFull(parameters)],
    ["Memory", formatSize(memory.stored), otherwise],
    ...(quantization ? [["Quantisation", quantization]] : []),
  ]);
}

function leftOut(model) {
  const parts = Object.entries(model.left_out);
  return parts.map(([kind, count]) => `${plural(count, "element")} in ${kind}`);
}

function ties(model) {
  const shown = model.ties.slice(0, MOST_TIES);
  const lines = shown.map((tie) => h("span.name", `${tie.name} = ${tie.same_as}`));
  return model.ties.length > MOST_TIES ? [...lines, "and more"] : lines;
}

/** From `[label, lines]`. One with no lines is left out. */
function remarks(entries) {
  const remark = ([label, lines]) => [h("dt", label), lines.map((line) => h("dd", line))];
  const present = entries.filter(([, lines]) => lines.length);
  return present.length > 0 && h("dl.remarks", present.map(remark));
}

const inFull = (count) => count >= 1e5 && formatCount(count);
