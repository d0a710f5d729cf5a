// A string in quotes, with nothing in it left invisible.

import { h } from "../core/dom.js";

// What JSON leaves as it is, though it draws as a gap or as nothing.
const BLANK = /(?! )[\p{White_Space}\p{Default_Ignorable_Code_Point}]/gu;

export function quoted(text) {
  const escaped = JSON.stringify(text).replace(BLANK, escape);
  const pieces = escaped
    .split(/( +)/)
    .map((piece, at) => (at % 2 ? h("span.space", piece) : piece));
  return h("span.quoted", h("bdi", pieces));
}

/** An item of a list, in which "1" must not pass for 1, nor "a, b" for two. */
export const literal = (value) => (typeof value === "string" ? quoted(value) : String(value));

function escape(mark) {
  const digits = mark.codePointAt(0).toString(16).padStart(4, "0");
  return digits.length > 4 ? `\\u{${digits}}` : `\\u${digits}`;
}
