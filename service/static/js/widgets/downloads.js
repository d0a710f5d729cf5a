// The buttons that save a slice as a file.

import { apiUrl } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { download } from "../core/download.js";
import { plural } from "../core/format.js";
import { Problem } from "../core/problems.js";
import { link } from "../core/route.js";
import { isNumeric } from "../data/elements.js";
import { card } from "./parts.js";
import { loading, successive } from "./status.js";

export function downloads(slice, signal) {
  const { variable, opened, query, size } = slice;
  const status = h("div", h("p.muted", slice.isWhole ? "The whole variable." : "The slice only."));
  const nextSignal = successive(signal);
  const binary = isNumeric(variable) ? ["npy", "safetensors", "raw"] : ["npy", "raw"];
  const formats = variable.kind === "string" ? ["json"] : [...binary, "json"];

  function explainExcess(error) {
    if (error.status !== 413) throw error;
    const otherwise = formats.length > 1 ? ", or download it as npy" : "";
    const detail = `${plural(size, "value")} would make too large a file. Set a smaller slice${otherwise}.`;
    throw new Problem({ title: "Too much for JSON", detail });
  }

  async function save(format, own, onProgress) {
    const url = apiUrl("tensor", { ...query, format });
    const { name, isSaved } = await download(url, own, onProgress).catch(explainExcess);
    if (isSaved) return h("p.muted", { role: "status" }, `${name} is in your downloads.`);
    return h(
      "p.muted",
      { role: "status" },
      `Your browser is fetching ${name}, and its list of downloads will say how that ends. `,
      "If it fails, the values may be damaged: ",
      h("a", { href: link("verify", opened) }, "verify the checkpoint"),
      ".",
    );
  }

  const start = (format) => () =>
    fill(
      status,
      loading("Downloading", nextSignal(), (own, onProgress) => save(format, own, onProgress)),
    );
  return card(
    "Download",
    formats.map((format) => button(format, start(format))),
    status,
  );
}
