// NumPy's basic indexing. An axis is `{start, step, count}`, with `fixed` if an integer chose it.

const NUMBER = String.raw`\s*([+-]?\d+)?\s*`;
const RANGE = new RegExp(`^${NUMBER}:${NUMBER}(?::${NUMBER})?$`);

/** One axis for each of `shape`. Throws a RangeError that says what is wrong with `text`. */
export function parseSlice(text, shape) {
  const inner = text
    .trim()
    .replace(/^\[(.*)\]$/s, "$1")
    .trim()
    .replace(/,$/, "");
  const parts = inner ? inner.split(",").map((part) => part.trim()) : [];
  if (!parts.includes("...")) parts.push("...");
  const spare = shape.length - parts.length + 1;
  if (spare < 0) throw new RangeError(`The slice has more parts than the rank, ${shape.length}.`);
  parts.splice(parts.indexOf("..."), 1, ...Array(spare).fill(":"));
  return parts.map((part, axis) => parseAxis(part, Number(shape[axis]), axis));
}

export function formatSlice(axes) {
  return axes.map(formatAxis).join(",");
}

export const indexAt = (axis, position) => axis.start + position * axis.step;
export const fixedAt = (index) => ({ start: index, step: 1, count: 1, fixed: true });

/** Every `stride`th of `length` positions from `first`, as far as the axis goes. */
export function narrowed(axis, first, length, stride = 1) {
  const count = Math.ceil(Math.min(length, axis.count - first) / stride);
  return { start: indexAt(axis, first), step: axis.step * stride, count };
}

function parseAxis(part, size, axis) {
  if (/^[+-]?\d+$/.test(part)) {
    const index = Number(part);
    if (index >= -size && index < size) return fixedAt(index < 0 ? index + size : index);
    throw new RangeError(`Index ${part} is out of range for axis ${axis}, of size ${size}.`);
  }
  const match = part.match(RANGE);
  if (!match) throw new RangeError(`"${part}" is not a number or start:stop:step. Try 0:2,::4`);
  const step = Number(match[3] ?? 1);
  if (step === 0) throw new RangeError("A slice's step cannot be zero.");
  const [low, high] = step > 0 ? [0, size] : [-1, size - 1];
  const bound = (given, otherwise) => {
    if (given === undefined) return otherwise;
    return Math.min(Math.max(Number(given) + (given < 0 ? size : 0), low), high);
  };
  const start = bound(match[1], step > 0 ? low : high);
  const stop = bound(match[2], step > 0 ? high : low);
  const count = Math.max(0, Math.ceil((stop - start) / step));
  return { start, step: count > 1 ? step : 1, count };
}

function formatAxis(axis) {
  if (axis.fixed) return String(axis.start);
  if (!axis.count) return "0:0";
  const stop = indexAt(axis, axis.count - 1) + Math.sign(axis.step);
  return `${axis.start}:${stop < 0 ? "" : stop}${axis.step === 1 ? "" : `:${axis.step}`}`;
}
