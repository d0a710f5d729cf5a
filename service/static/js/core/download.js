// Saves a reply as a file. A link cannot carry the token, so the page fetches the bytes itself.

import { Problem, request } from "./api.js";
import { h } from "./dom.js";
import { currentToken } from "./token.js";

const LARGE_BYTES = 64 << 20;
const KEEP_BLOB_MILLISECONDS = 60_000;

/** Resolves to the file's name. */
export async function download(url, fallbackName, signal, onProgress) {
  const reply = await request(url, signal);
  const name = attachmentName(reply) ?? fallbackName;
  const size = Number(reply.headers.get("Content-Length"));
  if (size > LARGE_BYTES && !currentToken()) {
    // The browser's own download goes straight to disk, and outlives the page.
    await reply.body.cancel();
    h("a", { href: url, download: name }).click();
    return name;
  }
  let received = 0;
  const counter = new TransformStream({
    transform(chunk, stream) {
      received += chunk.length;
      if (size) onProgress(received / size);
      stream.enqueue(chunk);
    },
  });
  const blob = await new Response(reply.body.pipeThrough(counter)).blob().catch(() => {
    throw new Problem({ detail: "The download broke off, so nothing was saved." });
  });
  saveBlob(blob, name);
  return name;
}

export function attachmentName(reply) {
  return reply.headers.get("Content-Disposition")?.match(/filename="(.+)"/)?.[1];
}

export function saveBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_BLOB_MILLISECONDS);
}
