// Where the bytes go: nested boxes whose areas are sizes and whose colours are roles.

import { get } from "../core/api.js";
import { button, fill, h, keys, onResize } from "../core/dom.js";
import { arrowsAmong } from "../core/focus.js";
import { formatCount, formatShape, formatShare, formatSize, plural } from "../core/format.js";
import { amend } from "../core/route.js";
import { branchLabel, shortName, sizedParts } from "../data/sized-parts.js";
import { layOutTiles } from "../data/tiles.js";
import { card } from "./parts.js";
import { empty, loading } from "./status.js";

const PARTS_AT_A_TIME = 400; // As /sizes gives them.
const LETTER_WIDTH = 6.5;
const HINT = "Choose a group to zoom in, or a variable to open it.";

/** In `params`, `zoom` is the branch to draw, and `skip` leaves out so many of its largest parts. */
export function treemap(opened, params, signal) {
  const skip = /^\d{1,9}$/.test(params.get("skip")) ? Number(params.get("skip")) : null;
  const query = { ...opened, prefix: params.get("zoom"), offset: skip };
  const element = loading("Measuring", signal, async (own) => {
    const sizes = await get("sizes", query, own);
    if (!sizes.all_nbytes) return empty("No values are stored here.");
    return card("Where the bytes go", trail(sizes, skip), drawing(sizes, skip, own));
  });
  element.classList.add("treemap-place");
  return element;
}

const zoomTo = (path, skip = null) => amend({ zoom: path || null, skip });

function drawing(sizes, skip, signal) {
  const focus = sizedParts(sizes, skip ?? 0);
  if (!focus.nbytes)
    return empty(
      "There are no bytes here.",
      button("Show all", () => zoomTo("")),
    );
  const hues = new Map(sizes.roles.map(({ role }, at) => [role, `hue${at}`]));
  const readout = h("p.readout", HINT);
  const picture = h("div.treemap", {
    id: "treemap",
    role: "group",
    tabindex: -1,
    "aria-label": "Sizes. Arrow keys move, Enter opens, Escape zooms out.",
    onpointerleave: () => fill(readout, HINT),
    onkeydown: keys({
      ...arrowsAmong(() => picture, ".outermost"),
      Escape: () => zoomTo(skip === null ? sizes.trail.at(-2) : focus.path),
    }),
  });

  function tile({ box, isGroup, ...what }) {
    const { parent, nbytes, label, facts, open, role } = what.node ? part(what, box) : rest(what);
    const text = [...facts, formatSize(nbytes), formatShare(nbytes, sizes.all_nbytes)].join(" · ");
    const tell = () => fill(readout, text);
    const hue = isGroup ? "group" : (hues.get(role) ?? "other");
    return button(caption(label, nbytes, box, isGroup), open, {
      class: `tile ${hue} ${parent === focus ? "outermost" : "inner"}`,
      style: placed(box),
      tabindex: -1,
      "aria-label": text,
      onpointerenter: tell,
      onfocus: tell,
    });
  }

  onResize(picture, signal, () => {
    const { clientWidth: width, clientHeight: height } = picture;
    if (!width) return;
    fill(picture, layOutTiles(focus, { x: 0, y: 0, width, height }).map(tile));
    picture.querySelector(".outermost")?.setAttribute("tabindex", 0);
  });

  const key = ({ role, nbytes }) =>
    h("li", h("i", { class: hues.get(role) }), role, h("small", formatShare(nbytes, focus.nbytes)));
  return [picture, h("ul.legend", sizes.roles.map(key)), readout];
}

function part({ node, under }, box) {
  const { path, parent, nbytes, variable } = node;
  const { shape, variables, dtypes, role } = node.entry;
  const name = variable ? shortName(path, under.path) : branchLabel(path, parent.path);
  return {
    parent,
    nbytes,
    role,
    label: variable && name.length * LETTER_WIDTH > box.width ? role : name,
    facts: [path, variable ? formatShape(shape) : plural(variables, "variable"), dtypes.join(", ")],
    open: () => (variable ? amend({ name: path, slice: null }) : zoomTo(path)),
  };
}

/** The parts of `parent` that are too small to draw, after the `drawn` largest. */
function rest({ parent, drawn, nbytes }) {
  const label = plural(parent.parts - drawn, "smaller part");
  const open = () => zoomTo(parent.path, parent.skipped + drawn);
  return {
    parent,
    nbytes,
    label,
    facts: [parent.path ? `${label} of ${parent.path}` : label],
    open,
  };
}

function trail({ trail: branches, levels: [level], parts }, skip) {
  const paths = ["", ...branches];
  const crumb = (path, at) =>
    button(at ? branchLabel(path, paths[at - 1]) : "All", () => zoomTo(path), {
      disabled: skip === null && at === branches.length,
    });
  const crumbs = h("nav.trail", { "aria-label": "Zoom" }, paths.map(crumb));
  if (skip === null) return branches.length > 0 && crumbs;
  const turn = (label, to, disabled) =>
    button(label, () => zoomTo(level.prefix, to), { id: label.toLowerCase(), disabled });
  const [first, last, all] = [skip + 1, skip + parts, level.total].map(formatCount);
  return [
    crumbs,
    parts > 0 && h("small.muted", `Parts ${first} to ${last} of ${all}, by size`),
    turn("Larger", Math.max(0, skip - PARTS_AT_A_TIME), skip === 0),
    turn("Smaller", skip + parts, skip + parts >= level.total),
  ];
}

/** As much of a name and a size as there is room for. */
function caption(label, nbytes, { width, height }, isOneLine) {
  if (width < 42 || height < 20) return null;
  const fitsBeside = width > LETTER_WIDTH * label.length + 70;
  const fitsBelow = !isOneLine && width > 60 && height > 38;
  return [h("span", label), (fitsBeside || fitsBelow) && h("small", formatSize(nbytes))];
}

function placed({ x, y, width, height }) {
  return { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` };
}
