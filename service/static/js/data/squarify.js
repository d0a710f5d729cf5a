// The squarified treemap layout of Bruls, Huizing and van Wijk.

/** A box inside `box` for each of `weights`, which are positive and mostly descending. */
export function squarify(weights, box) {
  let { x, y, width, height } = box;
  const scale = (width * height) / weights.reduce((sum, weight) => sum + weight, 0);
  const areas = weights.map((weight) => weight * scale);
  const boxes = [];
  while (boxes.length < areas.length) {
    const isColumn = width >= height;
    const side = isColumn ? height : width;
    const strip = squarestStrip(areas, boxes.length, side);
    const thickness = strip.reduce((sum, area) => sum + area, 0) / side;
    let along = 0;
    for (const area of strip) {
      const length = area / thickness;
      boxes.push(
        isColumn
          ? { x, y: y + along, width: thickness, height: length }
          : { x: x + along, y, width: length, height: thickness },
      );
      along += length;
    }
    if (isColumn) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
  }
  return boxes;
}

/** Takes areas for as long as the strip's most oblong box gets squarer. */
function squarestStrip(areas, start, side) {
  let [sum, least, most, best, end] = [0, Infinity, 0, Infinity, start];
  for (; end < areas.length; end++) {
    sum += areas[end];
    [least, most] = [Math.min(least, areas[end]), Math.max(most, areas[end])];
    const square = (sum / side) ** 2;
    const worst = Math.max(most / square, square / least);
    if (worst > best) break;
    best = worst;
  }
  return areas.slice(start, end);
}
