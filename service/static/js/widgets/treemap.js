// Where the bytes go: nested boxes whose areas are sizes and whose colours are roles.

import { button, fill, h, keys, onResize } from "../core/dom.js";
import { formatShape, formatShare, formatSize, plural } from "../core/format.js";
import { amend } from "../core/route.js";
import { bytesByRole, roleOf } from "../data/roles.js";
import { squarify } from "../data/squarify.js";
import { card } from "./parts.js";

const HUES = 8;
const TITLE_HEIGHT = 19;
const INSET = 2;
// Smaller boxes are merged, which bounds the number of elements by the size of the picture.
const LEAST_AREA = 120;
const LEAST_SIDE_TO_OPEN = 36;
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
      ArrowRight: () => step(1),
      ArrowDown: () => step(1),
      ArrowLeft: () => step(-1),
      ArrowUp: () => step(-1),
      Escape: () => zoomTo(focus.parent ?? root),
    }),
  });

  function step(by) {
    const tiles = [...picture.querySelectorAll(".outermost")];
    tiles.at((tiles.indexOf(document.activeElement) + by) % tiles.length)?.focus();
  }

  function tiles(parent, box) {
    const least = (parent.nbytes * LEAST_AREA) / (box.width * box.height);
    const large = parent.children.filter((node) => node.nbytes >= least);
    large.sort((a, b) => b.nbytes - a.nbytes);
    const weights = large.map((node) => node.nbytes);
    const rest = parent.nbytes - weights.reduce((sum, weight) => sum + weight, 0);
    const boxes = squarify(rest > 0 ? [...weights, rest] : weights, box);
    const drawn = large.map((node, at) => tile(node, boxes[at]));
    if (rest <= 0) return drawn;
    const label = `${plural(parent.children.length - large.length, "smaller part")}`;
    const attributes = { style: placed(boxes.at(-1)), title: `${label}, ${formatSize(rest)}` };
    return [drawn, h("div.tile", attributes, fits(boxes.at(-1)) && h("span", label))];
  }

  function tile(node, box) {
    const opens = !node.variable && Math.min(box.width, box.height) >= LEAST_SIDE_TO_OPEN;
    const text = describe(node, root);
    const tell = () => fill(readout, text);
    const element = button(
      (opens || fits(box)) && [h("span", node.label), h("small", formatSize(node.nbytes))],
      () => (node.variable ? amend({ name: node.path, slice: null }) : zoomTo(node)),
      { style: placed(box), tabindex: -1, "aria-label": text, onpointerenter: tell, onfocus: tell },
    );
    const hue = opens ? "group" : (hues.get(roleOf(largest(node).name)) ?? "other");
    element.classList.add("tile", hue, node.parent === focus ? "outermost" : "inner");
    if (!opens) return element;
    const inside = {
      x: box.x + INSET,
      y: box.y + TITLE_HEIGHT,
      width: box.width - 2 * INSET,
      height: box.height - TITLE_HEIGHT - INSET,
    };
    return [element, tiles(node, inside)];
  }

  onResize(picture, signal, () => {
    const { clientWidth: width, clientHeight: height } = picture;
    if (!width || !focus.nbytes) return;
    fill(picture, tiles(focus, { x: 0, y: 0, width, height }));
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
const fits = ({ width, height }) => width > 46 && height > 20;
const largest = (node) => node.variables.reduce((a, b) => (b.nbytes > a.nbytes ? b : a));

function placed({ x, y, width, height }) {
  return { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` };
}

function describe({ path, variable, variables, nbytes, dtype }, root) {
  const what = variable ? formatShape(variable.shape) : plural(variables.length, "variable");
  return [path, what, dtype, formatSize(nbytes), formatShare(nbytes, root.nbytes)].join(" · ");
}
