// Numbers as people read them. Sizes and shapes are spelled as on the command line.

const MOST_DIGITS = 17;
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
  if (!Number.isFinite(rounded)) return value.toPrecision(digits); // The largest would overflow.
  const size = Math.abs(rounded);
  if (size >= 10 ** digits && size < 1e6) return String(Math.round(value)); // Shorter than 1.02e+4.
  return size < 1e-4 || size >= 10 ** digits ? rounded.toExponential() : String(rounded);
}

/** The fewest significant digits, from `least`, at which no two of `numbers` look the same. */
export function digitsToTellApart(numbers, least) {
  const distinct = [...new Set(numbers.filter(Number.isFinite))];
  const spellings = (digits) => new Set(distinct.map((number) => formatNumber(number, digits)));
  let digits = least;
  while (digits < MOST_DIGITS && spellings(digits).size < distinct.length) digits++;
  return digits;
}

/** An element of a tensor. Without `shown`, with every digit that it takes to identify it. */
export function formatValue(value, dtype, shown) {
  if (dtype.startsWith("complex")) {
    const partType = `float${dtype.slice("complex".length) / 2}`;
    const [real, imaginary] = value.map((part) => formatValue(part, partType, shown));
    return `${real}${imaginary.startsWith("-") ? "" : "+"}${imaginary}j`;
  }
  if (shown || typeof value !== "number" || Number.isSafeInteger(value)) {
    return formatNumber(value, shown);
  }
  const isWide = /^float(64|96|128)$/.test(dtype);
  for (let digits = 1; !isWide && digits <= 9; digits++) {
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
