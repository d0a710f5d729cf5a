// A lock file of version 1, byte for byte as `ckptlens hash --out` writes it. See docs/trust.md.

const NOT_PRINTABLE_ASCII = /[^\n -~]/g;

/** `result` is the reply of /hash to the `view`, `base`, `include` and `exclude` given here. */
export function lockText({ algorithm, digest, variables }, { view, base, include, exclude }) {
  const fields = { ckptlens_lock: 1, algorithm, digest, view: base ? "model" : (view ?? "stored") };
  const head = JSON.stringify({ ...fields, include, exclude }, null, 2).slice(0, -2);
  const quoted = JSON.stringify;
  const lines = variables.map(
    (each) =>
      `\n    ${quoted(each.name)}: {"dtype": ${quoted(each.dtype)}, ` +
      `"shape": [${each.shape.join(", ")}], "digest": ${quoted(each.digest)}}`,
  );
  const text = `${head},\n  "variables": {${lines.join(",")}\n  }\n}\n`;
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(NOT_PRINTABLE_ASCII, escaped);
}
