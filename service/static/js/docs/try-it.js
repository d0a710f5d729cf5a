// A form that sends one route's request and shows the reply.

import { send } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { attachmentName, saveBlob } from "../core/download.js";
import { formatSize } from "../core/format.js";
import { parseJson, prettyJson } from "../core/json.js";
import { queryOf } from "../core/route.js";
import { currentToken } from "../core/token.js";
import { badge, form, input } from "../widgets/parts.js";
import { loading, successive } from "../widgets/status.js";
import { describeSchema, prose, typeName } from "./schema.js";

const MOST_CHARACTERS = 50_000;
const WRONG_ADMIN_TOKEN = "That admin token was not accepted, so nothing was changed.";

export function tryIt({ method, path, parameters = [], requestBody }, api) {
  const output = h("div");
  const nextSignal = successive(new AbortController().signal);
  const bodySchema = requestBody?.content["application/json"].schema;

  function submit({ body, admin, ...fields }) {
    const query = {};
    let target = path.slice(1);
    for (const { name, in: place, schema } of parameters) {
      const value = fields[name];
      if (place === "path") target = target.replace(`{${name}}`, encodeURIComponent(value));
      else query[name] = schema.type === "array" ? value?.split("\n").filter(Boolean) : value;
    }
    const url = [target, queryOf(query)].filter(Boolean).join("?");
    const headers = {
      ...(body && { "Content-Type": "application/json" }),
      ...(admin && { Authorization: `Bearer ${admin.trim()}` }),
    };
    const exchange = async (signal) => {
      const reply = await send(url, { method, headers, body, signal });
      // The ordinary token is known to the service, and so is refused in another way.
      const isRefused = admin && (reply.status === 401 || (await codeOf(reply)) === "admin_only");
      const refusal = isRefused && h("p.bad", { role: "alert" }, WRONG_ADMIN_TOKEN);
      return [refusal, h("pre", curl(method, url, body)), await shown(reply)];
    };
    fill(output, loading("Waiting for the reply", nextSignal(), exchange));
  }

  const bodyBox = h("textarea", { name: "body", rows: 3, required: true }, '{"target": ""}');
  const adminBox = input("admin", "", {
    id: null,
    type: "password",
    pattern: " *[!-~]+ *",
    required: true,
  });
  return form(
    "form.stack.tight",
    submit,
    parameters.toSorted((first, second) => second.required - first.required).map(parameter),
    bodySchema && [row("body", "JSON", bodyBox), describeSchema(bodySchema, api)],
    method !== "GET" && row("admin token", "CKPTLENS_ADMIN_TOKEN", adminBox),
    h("div.row", h("button.primary", "Send")),
    output,
  );
}

async function codeOf(reply) {
  const isProblem = reply.headers.get("Content-Type")?.includes("problem+json");
  return isProblem && (await reply.clone().json()).code;
}

function row(name, type, control, description) {
  const title = h("span", h("code", name), h("small.muted", type));
  return h("label.parameter", title, control, h("div.muted", prose(description)));
}

function parameter({ name, required, description, schema }) {
  const plain = schema.anyOf?.[0] ?? schema;
  const choices = plain.type === "boolean" ? ["true", "false"] : plain.enum;
  let control = input(name, "", { id: null, required, placeholder: schema.default });
  if (choices) {
    control = h(
      "select",
      { name },
      ["", ...choices].map((choice) => h("option", choice)),
    );
  } else if (plain.type === "array") {
    control = h("textarea", { name, rows: 1, placeholder: "One a line" });
  }
  const type = plain.enum ? "string" : typeName(plain);
  return row(name, required ? `${type}, required` : type, control, description);
}

function curl(method, url, body) {
  const quoted = (text) => `'${text.replaceAll("'", String.raw`'\''`)}'`;
  const token = method === "GET" ? currentToken() && "CKPTLENS_TOKEN" : "CKPTLENS_ADMIN_TOKEN";
  const words = [
    "curl",
    method !== "GET" && `-X ${method}`,
    token && `-H "Authorization: Bearer $${token}"`,
    body && `--json ${quoted(body)}`,
    quoted(new URL(url, location.href).href),
  ];
  return words.filter(Boolean).join(" ");
}

async function shown(reply) {
  const type = reply.headers.get("Content-Type") ?? "";
  const blob = await reply.blob();
  const file = !type.includes("json") && attachmentName(reply);
  const status = h(
    "div.row",
    { role: "status" },
    badge(reply.status, reply.ok ? "good" : "bad"),
    h("small.muted", `${type} · ${formatSize(blob.size)}`),
    file && button(`Save ${file}`, () => saveBlob(blob, file)),
  );
  if (file || !blob.size) return status;
  const isCut = blob.size > MOST_CHARACTERS;
  const text = await blob.slice(0, MOST_CHARACTERS).text();
  const body = /[/+]json/.test(type) && !isCut ? prettyJson(parseJson(text)) : text;
  return [status, h("pre", { tabindex: 0 }, body, isCut && "\n… (the rest is not shown)")];
}
