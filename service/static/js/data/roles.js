// What a variable is for, going by its name: `q_proj` in `layers.3.attn.q_proj.weight`.

const SAYS_NOTHING = /^(\d*|weight|kernel|bias|scale|w|b|vars|value|ATTRIBUTES|VARIABLE_VALUE)$/;

export function roleOf(name) {
  const steps = name.split(/[./:]/);
  const telling = steps.findLast((step) => !SAYS_NOTHING.test(step)) ?? name;
  return telling.replace(/_?\d{1,9}$/, "") || telling;
}

/** What follows `prefix` in `name`, without the steps at its end that say nothing. */
export function shortName(name, prefix) {
  const rest = name.slice(prefix.length);
  const short = rest.replace(/(^|[./])(weight|\.ATTRIBUTES\/VARIABLE_VALUE)$/, "");
  return short || rest;
}

/** `[role, bytes]`, the largest first. */
export function bytesByRole(variables) {
  const totals = new Map();
  for (const { name, nbytes } of variables) {
    const role = roleOf(name);
    totals.set(role, (totals.get(role) ?? 0) + Number(nbytes));
  }
  return [...totals].sort((a, b) => b[1] - a[1]);
}
