// A run: every checkpoint below a folder in step order, and where it first went bad.

import { get, work } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { formatCount, formatNumber, formatSize, plural } from "../core/format.js";
import { amend, link, nameOf, remember } from "../core/route.js";
import { linePlot } from "../widgets/line-plot.js";
import {
  badge,
  card,
  checkbox,
  form,
  heading,
  input,
  linkButton,
  variableLink,
} from "../widgets/parts.js";
import { notes } from "../widgets/notes.js";
import { callout, loading, successive } from "../widgets/status.js";
import { table } from "../widgets/table.js";

const MOST_NAMES = 12;

const followed = (title, key, whole) => ({ key, title, whole, of: ({ stats }) => stats[0]?.[key] });
const MEASURES = [
  followed("L2 norm", "l2"),
  followed("Mean", "mean"),
  followed("Std", "std"),
  followed("Min", "min"),
  followed("Max", "max"),
  followed("NaN count", "nan", true),
  followed("Zero count", "zeros", true),
  { key: "bad", title: "Non-finite variables", whole: true, of: (row) => row.non_finite?.length },
  { key: "size", title: "Size", whole: true, of: (row) => row.nbytes, format: formatSize },
];

export function scanView(params, signal) {
  const [uri, name, finite] = [params.get("uri"), params.get("name"), params.has("finite")];
  const suggestions = h("datalist", { id: "names" });
  const onchange = ({ target }) => target.form.requestSubmit();
  const follow = input("name", name, { list: "names", placeholder: "A variable's exact name" });
  const chooser = form(
    "form.card",
    (fields) => amend({ name: fields.name, finite: fields.finite, measure: null }),
    h(
      "div.row.fields",
      h("label.field", "Follow a variable", follow),
      checkbox("Find the first NaN or Inf (reads every value)", "finite", finite, { onchange }),
      h("button.primary", { id: "scan" }, "Scan"),
    ),
    suggestions,
  );
  const result = loading("Scanning", signal, async (own, onProgress) => {
    const run = await work("scan", { uri, finite, name }, own, onProgress);
    const readable = run.checkpoints.findLast(({ error }) => !error);
    if (readable) suggest(suggestions, readable.uri, own);
    return report(run, name, params.get("measure"), own);
  });
  const top = heading(nameOf(uri), "Every checkpoint below this folder, in step order.");
  return { title: "Scan", content: [top, chooser, result] };
}

/** Suggestions are a convenience: the scan stands without them. */
function suggest(list, uri, signal) {
  const option = ({ name }) => h("option", { value: name });
  get("variables", { uri }, signal).then(
    ({ variables }) => fill(list, variables.map(option)),
    () => fill(list),
  );
}

function report(run, name, measure, signal) {
  const { checkpoints, masks } = run;
  const isMissing = name !== null && !checkpoints.some(({ stats }) => stats.length);
  const ignored = `Infinite from the start, and so taken for masks: ${masks.slice(0, MOST_NAMES).join(", ")}`;
  return [
    finding(run),
    notes(run),
    masks.length > 0 && h("p.muted.prose", ignored, masks.length > MOST_NAMES && ", …"),
    isMissing && callout("warn", `No checkpoint has numbers named ${name}`),
    plot(run, measure, signal),
    card("Checkpoints", null, table("Checkpoints", columns(run), checkpoints)),
  ];
}

function finding(run) {
  const { checkpoints, first_non_finite: first } = run;
  const checked = checkpoints.filter(({ non_finite, error }) => non_finite && !error);
  if (!first) {
    const unchecked = checkpoints.filter(({ error }) => error).length;
    const what = run.complete ? "" : "what was examined of ";
    const title = `No NaN or Inf in ${what}${plural(checked.length, "checkpoint")}`;
    const rest = unchecked > 0 && h("p", `${formatCount(unchecked)} more could not be read.`);
    return checked.length > 0 && callout(unchecked || !run.complete ? "warn" : "good", title, rest);
  }
  const { uri, step, variables } = first;
  const before = checkpoints.slice(
    0,
    checkpoints.findIndex((each) => each.uri === uri),
  );
  const lastGood = before.findLast((each) => checked.includes(each));
  const more = variables.length - MOST_NAMES;
  return callout(
    "bad",
    `First NaN or Inf: ${step === null ? "" : `step ${formatCount(step)}, `}${within(run, uri)}`,
    h(
      "div.row",
      variables.slice(0, MOST_NAMES).map((name) => variableLink({ uri }, name)),
      more > 0 && `and ${formatCount(more)} more`,
    ),
    lastGood &&
      h(
        "div.row",
        linkButton("Compare with the last good one", "diff", { a: lastGood.uri, b: uri }),
      ),
  );
}

function plot(run, wanted, signal) {
  const { checkpoints } = run;
  const has = (measure, row) => (measure.of(row) ?? null) !== null;
  const measures = MEASURES.filter((measure) => checkpoints.some((row) => has(measure, row)));
  if (!measures.length) return null;
  const hasSteps = checkpoints.every(
    ({ step }, at) => step !== null && !(step <= checkpoints[at - 1]?.step),
  );
  const body = h("div.stack.tight");
  const nextSignal = successive(signal);

  function draw(key) {
    const measure = measures.find((each) => each.key === key) ?? measures[0];
    const { title, format = (value) => formatNumber(value, 7) } = measure;
    const point = (row, at) =>
      has(measure, row) && {
        x: hasSteps ? Number(row.step) : at + 1,
        y: Number(measure.of(row)),
        text: `${within(run, row.uri)} · ${title}: ${format(measure.of(row))}`,
        href: link("checkpoint", { uri: row.uri, name: row.stats[0]?.name }),
        isBad: row.non_finite?.length > 0 || row.stats[0]?.nan > 0,
      };
    const points = checkpoints.map(point).filter(Boolean);
    const options = {
      label: title,
      points,
      formatX: formatCount,
      formatY: format,
      wholeY: measure.whole,
    };
    fill(body, linePlot(options, nextSignal()));
  }

  const onchange = ({ target }) => {
    remember({ measure: target.value });
    draw(target.value);
  };
  const option = ({ key, title }) => h("option", { value: key, selected: key === wanted }, title);
  draw(wanted);
  const choice = h("select", { "aria-label": "Measure", onchange }, measures.map(option));
  return card(hasSteps ? "Over steps" : "In order", choice, body);
}

function columns(run) {
  const number = (title, key, format = formatCount) => ({
    title,
    numeric: true,
    cell: (row) => row[key] !== null && format(row[key]),
    key: (row) => row[key],
  });
  const norm = ({ stats }) => stats[0]?.l2 ?? null;
  const follows = run.checkpoints.some(({ stats }) => stats.length);
  return [
    number("Step", "step"),
    {
      title: "Checkpoint",
      cell: ({ uri }) => h("a.name", { href: link("checkpoint", { uri }) }, within(run, uri)),
    },
    { title: "Format", cell: ({ format }) => h("span.muted", format) },
    number("Variables", "variables"),
    number("Parameters", "parameters"),
    number("Size", "nbytes", formatSize),
    follows && {
      title: "L2 norm",
      numeric: true,
      key: norm,
      cell: (row) => norm(row) !== null && formatNumber(norm(row)),
    },
    { title: "State", cell: state },
  ].filter(Boolean);
}

function state({ error, non_finite, complete }) {
  if (error) return [badge("unreadable", "bad"), h("p.muted.prose", error.message)];
  if (!non_finite) return h("span.muted", "not checked");
  if (!non_finite.length) return complete ? badge("finite", "good") : badge("finite in part", "warn");
  return badge(`${formatCount(non_finite.length)} not finite`, "bad");
}

function within(run, uri) {
  return (uri.startsWith(run.uri) && uri.slice(run.uri.length).replace(/^\//, "")) || uri;
}
