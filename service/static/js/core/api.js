// Requests to the service. Paths are relative, so the page works under any prefix.

import { parseJson } from "./json.js";
import { Problem } from "./problems.js";
import { queryOf } from "./route.js";
import { currentToken, replaceToken } from "./token.js";
import { checkVersion } from "./versions.js";

const PAGE_SIZE = 100_000;
const BUSY_RETRIES = 5;

export const apiUrl = (route, values) => `api/v1/${route}?${queryOf(values)}`;

/** The reply, whatever its status, after asking for the token and waiting out a busy service. */
export async function send(url, options) {
  // A request that brings a token of its own is refused once, and leaves the saved one alone.
  const mayAsk = !options.headers?.Authorization;
  for (let waits = 0; ;) {
    const token = currentToken();
    const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...options.headers };
    const reply = await fetch(url, { ...options, headers }).catch(unreachable);
    if (reply.status === 503 && waits++ < BUSY_RETRIES) {
      const seconds = Number(reply.headers.get("Retry-After")) || 1;
      await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    } else if (reply.status !== 401 || !mayAsk || !(await replaceToken(token))) {
      return reply;
    }
  }
}

/** A successful reply, or a thrown `Problem`. */
export async function request(url, signal) {
  const reply = await send(url, { signal });
  checkVersion(url, reply.headers.get("X-Checkpoint-Version"));
  if (reply.ok) return reply;
  if (reply.headers.get("Content-Type")?.includes("problem+json")) {
    throw new Problem(await reply.json());
  }
  throw new Problem({ detail: `The service, or a proxy before it, answered ${reply.status}.` });
}

export async function get(route, values, signal) {
  const reply = await request(apiUrl(route, values), signal);
  return parseJson(await reply.text().catch(unreachable));
}

/** A paged document, with every page's entries under `key`. */
export async function getAll(route, values, key, signal, onProgress) {
  let entries = [];
  for (;;) {
    const page = await get(route, { ...values, offset: entries.length, limit: PAGE_SIZE }, signal);
    entries = entries.concat(page[key]);
    if (!page.next) return { ...page, [key]: entries };
    onProgress(entries.length / page.total);
  }
}

/** The result of long work. Aborting `signal` closes the connection, which stops the work. */
export async function work(route, values, signal, onProgress) {
  const reply = await request(apiUrl(route, { ...values, stream: true }), signal);
  let last;
  for await (const line of lines(reply)) {
    last = parseJson(line);
    if (last.type === "progress" && last.total) onProgress(Number(last.done) / Number(last.total));
  }
  checkVersion(reply.url, last?.version);
  if (last?.type === "result") return last.result;
  throw new Problem(last?.error ?? { detail: "The connection closed before the work was done." });
}

async function* lines(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (;;) {
    const { done, value } = await reader.read().catch(unreachable);
    if (done) return;
    const parts = value.split("\n");
    parts[0] = pending + parts[0];
    pending = parts.pop();
    yield* parts;
  }
}

function unreachable(error) {
  if (error.name === "AbortError") throw error;
  throw new Problem({ title: "No connection", detail: "The service did not answer." });
}
