// Asks for what an action needs, runs it, and shows what came of it.

import { byID, h, note, show } from "./dom.js";
import { handout } from "./handout.js";
import { written } from "./text.js";

export const field = (label, name, { hint, ...attributes } = {}) =>
  h("label", {}, label,
    h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes }),
    hint && h("span", { class: "note" }, hint));

export const checkbox = (label, name, attributes = {}) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", name, ...attributes }), h("span", {}, label));

export const words = (text) => text.split(/[\s,]+/).filter(Boolean);

export const lines = (texts = []) => texts.map((text) => h("p", {}, written(text)));

// button starts the action that onButtons has under its name. subject tells it from those in other rows.
export const button = (label, name, id, subject) =>
  h("button", { type: "button", "data-action": name, "data-id": id, "data-key": name, "aria-label": subject && `${label} ${subject}` }, label);

export function onButtons(root, actions) {
  root.addEventListener("click", ({ target }) => {
    const { action, id } = target.closest("[data-action]")?.dataset ?? {};
    actions[action]?.(id);
  });
}

// openDialog passes the fields' values to submit. What that answers is shown until the dialog closes,
// and then dropped. If it is a secret, file names it. In a dangerous dialog, Enter alone confirms nothing.
export function openDialog({ title, content, confirm, dangerous, file, submit, closed }) {
  const heading = h("h2", { id: "dialog-title" }, title);
  const problem = h("div", { class: "problem", role: "alert" });
  const close = (label, autofocus) => h("button", { type: "button", autofocus, onclick: () => busy || dialog.close() }, label);
  const form = h("form", {}, content, problem,
    h("div", { class: "buttons" }, close("Cancel", dangerous), h("button", { class: dangerous ? "dangerous" : "primary" }, confirm)));
  const dialog = h("dialog", { "aria-labelledby": heading.id }, heading, form);
  let busy = false;

  function finish(answer) {
    const result = h("div", { class: "result", tabindex: "-1", role: "status" },
      answer.secret && handout(answer, file()), lines(answer.lines), !answer.secret && answer.lines.length === 0 && note("Done."),
      h("div", { class: "buttons" }, close("Close")));
    form.replaceWith(result);
    (answer.secret ? result : result.querySelector("button")).focus();
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = form.ariaBusy = true;
    show(problem);
    try {
      finish(await submit(Object.fromEntries(new FormData(form))));
    } catch (error) {
      show(problem, lines(error.message.split("\n")));
    }
    busy = form.ariaBusy = false;
  });
  dialog.addEventListener("cancel", (event) => busy && event.preventDefault());
  dialog.addEventListener("close", async () => {
    dialog.remove();
    await closed();
    // The button that opened it may have gone with its row.
    if (document.activeElement === document.body) byID("view").focus({ preventScroll: true });
  });
  addEventListener("pagehide", () => dialog.remove(), { once: true }); // or Back would show a secret again
  document.body.append(dialog);
  dialog.showModal();
}
