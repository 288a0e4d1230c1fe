// A text field with line numbers, which marks the lines that have mistakes.

import { h, show } from "./dom.js";
import { written } from "./text.js";

export function editor(label, changed) {
  const numbers = h("pre", { class: "numbers" });
  const marks = h("div");
  const behind = h("div", { class: "behind", "aria-hidden": "true" }, marks, numbers);
  const list = h("div", { id: "mistakes", class: "problem", role: "alert" });
  const area = h("textarea", {
    "aria-label": label, "aria-describedby": list.id, wrap: "off", spellcheck: "false", autocapitalize: "off", autocomplete: "off",
  });
  const lines = () => area.value.split("\n");
  const number = () => show(numbers, lines().map((_, i) => i + 1).join("\n"));

  function mark({ line }) {
    const stripe = h("div", { class: "mark" });
    stripe.style.setProperty("--line-number", Math.min(line, lines().length));
    return stripe;
  }

  function goTo(line) {
    const before = lines().slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
    area.focus();
    area.setSelectionRange(before, before);
    area.scrollTo(0, (line - 1) * parseFloat(getComputedStyle(area).lineHeight) - area.clientHeight / 2);
  }

  area.addEventListener("input", () => {
    number();
    changed();
  });
  area.addEventListener("scroll", () => behind.style.setProperty("translate", `0 ${-area.scrollTop}px`));
  list.addEventListener("click", ({ target }) => target.dataset.line && goTo(Number(target.dataset.line)));

  return {
    element: h("div", {}, h("div", { class: "editor" }, behind, area), list),
    focus: () => area.focus(),
    get text() {
      return area.value;
    },
    set text(text) {
      area.value = text;
      number();
    },
    // Each mistake has a message, and most have a line.
    showMistakes(mistakes = []) {
      area.ariaInvalid = mistakes.length > 0;
      marks.replaceChildren(...mistakes.filter((m) => m.line).map(mark));
      show(list, mistakes.map(({ line, message }) =>
        h("p", {}, Boolean(line) && [h("button", { type: "button", "data-line": line }, `Line ${line}`), " "], written(message))));
    },
  };
}
