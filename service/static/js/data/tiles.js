// Which boxes a treemap has, and where. Their number is bounded by the size of the picture.

import { squarify } from "./squarify.js";

const TITLE_HEIGHT = 19;
const INSET = 2;
const LEAST_AREA = 120;
// Titles take room from what is inside, so only the outer groups get one.
const TITLED_LEVELS = 2;
const LEAST_TITLED_SIDE = 72;

/**
 * Tiles in drawing order, as `{node, box, under, isGroup}`. `under` is the titled group around it.
 * The children of a branch that are too small to draw share one tile:
 * `{box, parent, drawn, nbytes}`, where `drawn` counts the others.
 */
export function layOutTiles(parent, box, under = parent, levels = 0) {
  const large = largeChildren(parent, box);
  const weights = large.map((node) => node.nbytes);
  const nbytes = parent.nbytes - weights.reduce((sum, weight) => sum + weight, 0);
  const boxes = squarify(nbytes > 0 ? [...weights, nbytes] : weights, box);
  const tiles = large.flatMap((node, at) => {
    const own = boxes[at];
    const tile = { node, box: own, under, isGroup: false };
    if (node.variable || !largeChildren(node, own).length) return tile;
    if (levels < TITLED_LEVELS && Math.min(own.width, own.height) >= LEAST_TITLED_SIDE) {
      // A group that is nearly all of its parent only repeats it, and uses up no level.
      const below = node.nbytes > 0.9 * parent.nbytes ? levels : levels + 1;
      return [{ ...tile, isGroup: true }, ...layOutTiles(node, inside(own), node, below)];
    }
    // Each of the outermost has a tile of its own, so that the keyboard reaches it.
    return under === parent && !levels ? tile : layOutTiles(node, own, under, TITLED_LEVELS);
  });
  const rest = { box: boxes.at(-1), parent, drawn: large.length, nbytes };
  return nbytes > 0 && large.length < parent.parts ? [...tiles, rest] : tiles;
}

function largeChildren(parent, { width, height }) {
  const least = (parent.nbytes * LEAST_AREA) / (width * height);
  const large = parent.children.filter((node) => node.nbytes >= least);
  return large.sort((a, b) => b.nbytes - a.nbytes);
}

function inside({ x, y, width, height }) {
  return {
    x: x + INSET,
    y: y + TITLE_HEIGHT,
    width: width - 2 * INSET,
    height: height - TITLE_HEIGHT - INSET,
  };
}
