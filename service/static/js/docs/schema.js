// JSON Schema, and the little Markdown in its descriptions, as something to read.

import { h } from "../core/dom.js";

/** Text in which `backticks` mark code. */
export function spans(text) {
  return text.split("`").map((span, at) => (at % 2 ? h("code", span) : span));
}

export function prose(text = "") {
  const paragraphs = text.split("\n\n").filter(Boolean);
  return paragraphs.map((paragraph) => h("p", spans(paragraph)));
}

function resolved(schema, api) {
  return schema.$ref ? api.components.schemas[typeName(schema)] : schema;
}

export function typeName(schema) {
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  if (schema.anyOf) return schema.anyOf.map(typeName).join(" | ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.type === "array") return `[${typeName(schema.items ?? {})}]`;
  return schema.type ?? "any";
}

/** The fields of an object, with those of the objects inside it. */
export function describeSchema(schema, api) {
  const { description, properties = {} } = resolved(schema, api);
  const field = ([name, property]) => {
    const inner = innerReference(property);
    const type = h("code.muted", typeName(property));
    const details = inner ? h("details", h("summary", type), describeSchema(inner, api)) : type;
    return h("div", h("dt", name), h("dd", details, prose(property.description)));
  };
  return h(
    "div.schema",
    prose(description),
    h("dl.metadata", Object.entries(properties).map(field)),
  );
}

function innerReference(schema) {
  if (schema.$ref) return schema;
  return (schema.anyOf ?? [schema.items]).filter(Boolean).map(innerReference).find(Boolean);
}
