// Values as colours. Strength is opacity, so one picture suits both themes.

const COLD = [56, 116, 232];
const WARM = [234, 108, 32];
const OUTLIERS = 0.005;

export const NON_FINITE_COLORS = new Map([
  [NaN, [232, 28, 200]],
  [Infinity, [16, 176, 88]],
  [-Infinity, [0, 190, 208]],
]);

export const cssColor = ([red, green, blue, alpha = 255]) =>
  `rgb(${red} ${green} ${blue} / ${alpha / 255})`;

/** Diverges from zero if there are both signs. A few outliers do not wash out the rest. */
export function colorScale(numbers) {
  const sorted = numbers.filter(Number.isFinite).sort();
  const [min, max] = [sorted[0] ?? 0, sorted.at(-1) ?? 0];
  const cut = Math.floor(sorted.length * OUTLIERS);
  let [low, high] = [sorted[cut] ?? 0, sorted.at(-1 - cut) ?? 0];
  if (low === high) [low, high] = [min, max];
  const diverges = min < 0 && max > 0;
  if (diverges) high = Math.max(-low, high);
  if (diverges) low = -high;

  function strength(value) {
    if (diverges) return value / high;
    if (low === high) return Math.sign(value) / 2;
    const share = (Math.min(Math.max(value, low), high) - low) / (high - low);
    return max > 0 ? share : share - 1;
  }

  function color(value) {
    if (!Number.isFinite(value)) return [...NON_FINITE_COLORS.get(value), 255];
    const signed = strength(value);
    return [...(signed < 0 ? COLD : WARM), Math.round(255 * Math.min(1, Math.abs(signed)))];
  }

  return { low, high, color, clipsLow: min < low, clipsHigh: max > high };
}
