// Numbers as people read them. Sizes and shapes are spelled as on the command line.

const GROUPED = new Intl.NumberFormat("en-US");
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });

export const formatCount = (count) => GROUPED.format(count);
export const formatShape = (shape) => `[${shape.join(", ")}]`;
export const formatCompact = (count) => (count < 1e5 ? GROUPED : COMPACT).format(count);

export function plural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatSize(bytes) {
  let size = Number(bytes);
  if (size < 1000) return `${size} B`;
  for (const prefix of "kMGTP") {
    size /= 1000;
    if (size < 999.95) return `${size.toFixed(1)} ${prefix}B`;
  }
  return `${(size / 1000).toFixed(1)} EB`;
}

/** Never rounds some to none, or most to all. */
export function formatShare(part, whole) {
  const percent = (100 * Number(part)) / Number(whole) || 0;
  if (percent > 0 && percent < 0.1) return "<0.1%";
  return percent > 99.9 && percent < 100 ? ">99.9%" : `${Number(percent.toFixed(1))}%`;
}

/** Integers in full, and other numbers to `digits` significant digits. */
export function formatNumber(value, digits = 5) {
  if (typeof value !== "number" || Number.isSafeInteger(value)) return spell(value);
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size < 1e-4 || size >= 10 ** digits ? rounded.toExponential() : String(rounded);
}

/** An element of a tensor. If `exact`, with every digit that it takes to identify the value. */
export function formatValue(value, dtype, exact) {
  if (dtype.startsWith("complex")) {
    const partType = dtype === "complex128" ? "float64" : "float32";
    const [real, imaginary] = value.map((part) => formatValue(part, partType, exact));
    return `${real}${imaginary.startsWith("-") ? "" : "+"}${imaginary}j`;
  }
  if (!exact || typeof value !== "number" || Number.isSafeInteger(value)) {
    return formatNumber(value);
  }
  for (let digits = 1; dtype !== "float64" && digits <= 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return spell(short);
  }
  return spell(value);
}

export function formatTime(seconds) {
  const style = { dateStyle: "medium", timeStyle: "short" };
  return new Date(seconds * 1000).toLocaleString(undefined, style);
}

function spell(value) {
  // String() would pad a large float with zeros that pass for its digits.
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) return value.toExponential();
  return Object.is(value, -0) ? "-0" : String(value);
}
