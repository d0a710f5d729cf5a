// The API reference, drawn from openapi.json.

import { request } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { addMastheadTools } from "../core/masthead.js";
import { badge, heading } from "../widgets/parts.js";
import { loading } from "../widgets/status.js";
import { describeSchema, prose, spans } from "./schema.js";
import { tryIt } from "./try-it.js";

function reference(api) {
  const groups = new Map();
  for (const [path, methods] of Object.entries(api.paths)) {
    for (const [method, details] of Object.entries(methods)) {
      const [tag] = details.tags;
      const route = { ...details, path, method: method.toUpperCase() };
      groups.set(tag, [...(groups.get(tag) ?? []), route]);
    }
  }
  const group = ([tag, routes]) =>
    h(
      "section.stack.tight",
      h("h2", tag),
      routes.map((route) => operation(route, api)),
    );
  return [
    heading("REST API", `Version ${api.info.version}`),
    h("div.stack.tight", prose(api.info.description)),
    [...groups].map(group),
  ];
}

function operation(route, api) {
  const { operationId: id, method, path, description = "" } = route;
  const [summary, ...rest] = description.split("\n\n");
  const response = ([status, { description: meaning, content = {} }]) => {
    const schema = Object.values(content)[0]?.schema;
    const title = [
      h("code", status),
      " ",
      spans(meaning),
      " ",
      h("small.muted", Object.keys(content).join(", ")),
    ];
    if (!schema?.$ref) return h("p", title);
    return h(
      "details",
      { open: status === "200" },
      h("summary", title),
      describeSchema(schema, api),
    );
  };
  const ontoggle = ({ target }) => target.open && history.replaceState(null, "", `#${id}`);
  return h(
    "details.card.operation",
    { id, open: location.hash === `#${id}`, ontoggle },
    h(
      "summary",
      badge(method, method === "GET" ? "accent" : "warn"),
      h("code", path),
      prose(summary),
    ),
    h(
      "div.stack",
      rest.map(prose),
      tryIt(route, api),
      h("h3", "Replies"),
      Object.entries(route.responses).map(response),
    ),
  );
}

addMastheadTools();
const content = loading("Reading the schema", new AbortController().signal, async (signal) => {
  const api = await (await request("openapi.json", signal)).json();
  requestAnimationFrame(() => document.getElementById(location.hash.slice(1))?.scrollIntoView());
  return reference(api);
});
fill(document.querySelector("main"), h("div.page", content));
