// What the elements of each dtype are, and how they are spelled.

import { formatValue } from "../core/format.js";

const TIME = /^(datetime|timedelta)64\[(\d*)(\w+)\]$/;
const BILLION = 1_000_000_000n;
const REMARKS = [
  [/^(float(96|128)|complex(192|256))$/, "Rounded to float64. The npy and raw files are exact."],
  [/^qu?int\d/, "The stored integers, with no scale or zero point applied."],
  [/^bits\d|_x2$/, "The stored bits as unsigned integers, not the numbers that they encode."],
];

/** Whether the values have a size that can be drawn. Complex ones have a magnitude. */
export const isNumeric = ({ kind }) => kind !== "string" && kind !== "other";
export const isIntegral = ({ kind }) => ["bool", "int", "uint"].includes(kind);
export const canBeNonFinite = ({ kind }) => kind === "float" || kind === "complex";

/** What to know of values that are not quite what their dtype's name suggests, if anything. */
export function remarkOn(variable) {
  return isNumeric(variable) && REMARKS.find(([names]) => names.test(variable.dtype))?.[1];
}

/** A numeric element as a double. It is NaN or infinite only if the element is. */
export function magnitude(value) {
  const parts = Array.isArray(value) ? value : [value];
  if (parts.includes("NaN")) return NaN;
  const number = Array.isArray(value) ? Math.hypot(...value.map(Number)) : Number(value);
  const overflows = !Number.isFinite(number) && !parts.some((part) => /Infinity/.test(part));
  return overflows ? Math.sign(number) * Number.MAX_VALUE : number;
}

/** Any element as text. Without `digits`, a number has all that it takes to identify it. */
export function formatElement(value, variable, digits) {
  if (isNumeric(variable)) return formatValue(value, variable.dtype, digits);
  const time = variable.dtype.match(TIME);
  if (time) return formatTime(value, ...time.slice(1));
  return variable.kind === "string" ? value : formatField(value);
}

/** The service spells the times that Python can hold, and sends others as counts of their unit. */
function formatTime(value, kind, multiple, unit) {
  if (value === null) return "NaT";
  if (typeof value === "string") return value;
  const count = BigInt(value) * BigInt(multiple || 1);
  if (kind === "timedelta") return `${count} ${unit}`;
  if (unit !== "ns" || multiple) return `1970 + ${count} ${unit}`;
  const fraction = ((count % BILLION) + BILLION) % BILLION;
  const seconds = new Date(Number((count - fraction) / BILLION) * 1000).toISOString().slice(0, 19);
  return `${seconds.replace("T", " ")}.${String(fraction).padStart(9, "0")}`;
}

/** A record, a field of one, or bare bytes. */
function formatField(value) {
  if (Array.isArray(value)) return `(${value.map(formatField).join(", ")})`;
  if (typeof value !== "string") return formatValue(value, "float64");
  return /^(NaN|-?Infinity)$/.test(value) ? value : `"${value.replaceAll('"', '\\"')}"`;
}
