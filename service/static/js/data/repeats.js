// The name of branches that are folded into one, such as `layers.{0-3,5}.`. Each is a member.

function parse(folded) {
  const [, before, numbers, after] = folded.match(/^(.*)\{([\d,-]+)\}(.)$/s);
  const ends = numbers.split(",").map((range) => range.split("-").map(Number));
  return { before, after, ranges: ends.map(([first, last = first]) => ({ first, last })) };
}

export function memberCount(folded) {
  return parse(folded).ranges.reduce((count, { first, last }) => count + last - first + 1, 0);
}

export function memberPrefix(folded, member) {
  const { before, after } = parse(folded);
  return `${before}${member}${after}`;
}

/** The number of the member that `name` lies in, or null. */
export function memberHolding(folded, name) {
  const { before, after, ranges } = parse(folded);
  const member = parseInt(name.slice(before.length));
  const isOne = ranges.some(({ first, last }) => first <= member && member <= last);
  return isOne && name.startsWith(`${before}${member}${after}`) ? member : null;
}

/** The member after `member`, or with `by` -1 the one before. The ends join. */
export function nextMember(folded, member, by) {
  const { ranges } = parse(folded);
  if (by > 0) {
    const range = ranges.find(({ last }) => last > member);
    return range ? Math.max(range.first, member + 1) : ranges[0].first;
  }
  const range = ranges.findLast(({ first }) => first < member);
  return range ? Math.min(range.last, member - 1) : ranges.at(-1).last;
}
