// Where the bytes go: nested boxes whose areas are sizes and whose colours are roles.

import { button, fill, h, keys, onResize } from "../core/dom.js";
import { arrowsAmong } from "../core/focus.js";
import { formatShape, formatShare, formatSize, plural } from "../core/format.js";
import { amend } from "../core/route.js";
import { bytesByRole, roleOf, shortName } from "../data/roles.js";
import { layOutTiles } from "../data/tiles.js";
import { card } from "./parts.js";

const HUES = 8;
const LETTER_WIDTH = 6.5;
const HINT = "Choose a group to zoom in, or a variable to open it.";

/** `zoom` is the path of the branch that fills the picture. */
export function treemap(root, zoom, signal) {
  const trail = [root, ...root.branchesTo(zoom)];
  const focus = trail.at(-1);
  const roles = bytesByRole(focus.variables)
    .filter(([, bytes]) => bytes)
    .slice(0, HUES);
  const hues = new Map(roles.map(([role], at) => [role, `hue${at}`]));
  const readout = h("p.readout", HINT);
  const picture = h("div.treemap", {
    id: "treemap",
    role: "group",
    tabindex: -1,
    "aria-label": "Sizes. Arrow keys move, Enter opens, Escape zooms out.",
    onpointerleave: () => fill(readout, HINT),
    onkeydown: keys({
      ...arrowsAmong(() => picture, ".outermost"),
      Escape: () => zoomTo(focus.parent ?? root),
    }),
  });

  function tile({ node, box, under, isGroup }) {
    const text = describe(node, root);
    const tell = () => fill(readout, text);
    const name = node.variable ? shortName(node.path, under.path) : node.label;
    const label = node.variable && name.length * LETTER_WIDTH > box.width ? roleOf(name) : name;
    const element = button(
      caption(label, node.nbytes, box, isGroup),
      () => (node.variable ? amend({ name: node.path, slice: null }) : zoomTo(node)),
      { style: placed(box), tabindex: -1, "aria-label": text, onpointerenter: tell, onfocus: tell },
    );
    const hue = isGroup ? "group" : (hues.get(roleOf(largest(node).name)) ?? "other");
    element.classList.add("tile", hue, node.parent === focus ? "outermost" : "inner");
    return element;
  }

  onResize(picture, signal, () => {
    const { clientWidth: width, clientHeight: height } = picture;
    if (!width || !focus.nbytes) return;
    const tiles = layOutTiles(focus, { x: 0, y: 0, width, height });
    fill(
      picture,
      tiles.map((each) => (each.node ? tile(each) : remainder(each))),
    );
    picture.querySelector(".outermost")?.setAttribute("tabindex", 0);
  });

  const crumb = (node) =>
    button(node === root ? "All" : node.label, () => zoomTo(node), { disabled: node === focus });
  const key = ([role, bytes]) =>
    h("li", h("i", { class: hues.get(role) }), role, h("small", formatShare(bytes, focus.nbytes)));
  return card(
    "Where the bytes go",
    trail.length > 1 && h("nav.trail", { "aria-label": "Zoom" }, trail.map(crumb)),
    picture,
    h("ul.legend", roles.map(key)),
    readout,
  );
}

const zoomTo = (node) => amend({ zoom: node.path || null });
const largest = (node) => node.variables.reduce((a, b) => (b.nbytes > a.nbytes ? b : a));

function remainder({ box, rest, nbytes }) {
  const label = plural(rest, "smaller part");
  const attributes = { style: placed(box), title: `${label}, ${formatSize(nbytes)}` };
  return h("div.tile", attributes, caption(label, nbytes, box, false));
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

function describe({ path, variable, variables, nbytes, dtype }, root) {
  const what = variable ? formatShape(variable.shape) : plural(variables.length, "variable");
  return [path, what, dtype, formatSize(nbytes), formatShare(nbytes, root.nbytes)].join(" · ");
}
