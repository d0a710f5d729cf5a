// What both pages have at the top: the choice of theme, and a way to drop the token.

import { button } from "./dom.js";
import { forgetButton } from "./token.js";

const KEY = "ckptlens.theme";

export function addMastheadTools() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const toggle = button(
    null,
    () => {
      const chosen = root.dataset.theme === "dark" ? "light" : "dark";
      // Choosing what the system has goes back to following it.
      if (chosen === systemTheme()) localStorage.removeItem(KEY);
      else localStorage.setItem(KEY, chosen);
      apply();
    },
    { class: "theme", "aria-label": "Dark theme", title: "Light or dark" },
  );
  function apply() {
    root.dataset.theme = localStorage.getItem(KEY) ?? systemTheme();
    toggle.setAttribute("aria-pressed", root.dataset.theme === "dark");
  }
  system.addEventListener("change", apply);
  apply();
  document.getElementById("tools").append(forgetButton, toggle);
}
