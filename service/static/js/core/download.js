// Saves a reply as a file. A link cannot carry the token, so the page fetches the bytes itself.

import { request } from "./api.js";
import { h } from "./dom.js";
import { Problem } from "./problems.js";
import { currentToken } from "./token.js";

const LARGE_BYTES = 64 << 20;
const KEEP_BLOB_MILLISECONDS = 60_000;

/** Resolves to `{name, isSaved}`. A large file is left to the browser, and its fate is unknown. */
export async function download(url, signal, onProgress) {
  const reply = await request(url, signal);
  const name = attachmentName(reply);
  const size = Number(reply.headers.get("Content-Length"));
  if (size > LARGE_BYTES && !currentToken()) {
    // The browser's own download goes straight to disk, and outlives the page.
    await reply.body.cancel();
    h("a", { href: url, download: name }).click();
    return { name, isSaved: false };
  }
  let received = 0;
  const counter = new TransformStream({
    transform(chunk, stream) {
      received += chunk.length;
      if (size) onProgress(Math.min(received / size, 1));
      stream.enqueue(chunk);
    },
  });
  const blob = await new Response(reply.body.pipeThrough(counter)).blob().catch(() => {
    const causes = "The connection was lost, or the values are damaged, which Verify would show.";
    throw new Problem({ title: "The download broke off", detail: `Nothing was saved. ${causes}` });
  });
  saveBlob(blob, name);
  return { name, isSaved: true };
}

export function attachmentName(reply) {
  return reply.headers.get("Content-Disposition")?.match(/filename="(.+)"/)?.[1];
}

export function saveBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_BLOB_MILLISECONDS);
}
