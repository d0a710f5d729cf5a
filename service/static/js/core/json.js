// JSON in which integers stay exact: those that a double cannot hold become BigInt.

const MAY_HOLD_LONG_INTEGER = /(?<![\d.])\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

// Random, so that no string in a file can pass for a marked integer.
const MARK = `${crypto.getRandomValues(new Uint32Array(4)).join("-")}:`;

export function parseJson(text) {
  if (!MAY_HOLD_LONG_INTEGER.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

export function prettyJson(data) {
  const mark = (_, value) => (typeof value === "bigint" ? MARK + value : value);
  return JSON.stringify(data, mark, 2).replace(new RegExp(`"${MARK}(-?\\d+)"`, "g"), "$1");
}
