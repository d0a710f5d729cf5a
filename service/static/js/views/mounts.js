// The first page: the mounts, and a box for any address on them.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { link } from "../core/route.js";
import { form, heading, input } from "../widgets/parts.js";
import { empty, loading } from "../widgets/status.js";

export function mountsView(_, signal) {
  const list = loading("Finding mounts", signal, async (own) => {
    const { mounts } = await get("mounts", {}, own);
    if (!mounts.length) return empty("There is no mount. Whoever runs the service can add one.");
    const address = { "aria-label": "Address", placeholder: `${mounts[0].uri}path/to/checkpoint` };
    return [
      form(
        "form.row.address",
        ({ uri }) => (location.hash = link("files", { uri })),
        input("uri", "", { required: true, ...address }),
        h("button.primary", "Open"),
      ),
      h("ul.mounts", { "aria-label": "Mounts" }, mounts.map(mount)),
    ];
  });
  const subtitle = "Pick a mount, or paste the address of a folder or a checkpoint on one.";
  return { content: [heading("Look inside a checkpoint", subtitle), list] };
}

function mount({ uri, backend }) {
  const kind = h("span.muted", backend === "file" ? "local files" : backend);
  return h("li", h("a.card", { href: link("files", { uri }) }, h("strong.folder", uri), kind));
}
