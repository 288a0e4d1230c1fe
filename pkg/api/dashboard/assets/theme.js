// Switches between light and dark. Until the user does, the system decides.

import { byID } from "./dom.js";

const { style } = document.documentElement;
style.colorScheme = localStorage.getItem("theme") ?? "";

byID("theme").addEventListener("click", () => {
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
  localStorage.setItem("theme", style.colorScheme);
});
