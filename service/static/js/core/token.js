// The bearer token. It lasts as long as the tab, and travels only in a header.

import { button, h } from "./dom.js";

// Services under different prefixes of one site do not share a token.
const KEY = `ckptlens.token ${new URL(".", location.href).pathname}`;

let asking = null;

export const currentToken = () => sessionStorage.getItem(KEY);

export const forgetButton = button(
  "Forget token",
  () => {
    sessionStorage.removeItem(KEY);
    location.reload();
  },
  { hidden: !currentToken() },
);

/** Resolves to whether there is a new token to try. Requests that fail together share a prompt. */
export async function replaceToken(refused) {
  if (currentToken() !== refused) return true;
  asking ??= ask(refused !== null).finally(() => (asking = null));
  return asking;
}

function ask(wasRefused) {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: " *[!-~]+ *",
    title: "Printable ASCII, without spaces",
    autocomplete: "off",
  });
  const submit = (event) => {
    event.preventDefault();
    sessionStorage.setItem(KEY, input.value.trim());
    forgetButton.hidden = false;
    dialog.close("given");
  };
  const dialog = h(
    "dialog",
    { "aria-labelledby": "token-title" },
    h(
      "form.stack",
      { onsubmit: submit },
      h("h2", { id: "token-title" }, "This service needs a token"),
      wasRefused
        ? h("p.bad", { role: "alert" }, "That token was not accepted.")
        : h("p.muted", "Whoever runs it set one as CKPTLENS_TOKEN. It is kept for this tab only."),
      h("label.field", "Token", input),
      h(
        "div.row",
        h("button.primary", "Continue"),
        button("Cancel", () => dialog.close()),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "given");
    });
  });
}
