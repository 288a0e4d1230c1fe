// Edits the policy. Every pause in the typing has it checked, and only what has been reviewed can be applied.

import { button, lines, onButtons } from "./dialog.js";
import { card, h, note, show } from "./dom.js";
import { editor } from "./editor.js";
import { time } from "./format.js";
import { review } from "./review.js";
import { act, ask, read } from "./session.js";
import { written } from "./text.js";

const pauseMilliseconds = 400;

const describe = (p) => (p.version ? [`version ${p.version}, applied by `, written(p.by ?? "an admin"), ` at ${time(p.time)}`] : "no policy");

const conflict = (inForce) => h("div", { class: "warning conflict", role: "alert" },
  h("p", {}, "The policy has changed since this edit began. Your text would undo that change."),
  h("details", {}, h("summary", {}, `Read version ${inForce.version}`),
    h("pre", { class: "diff", tabindex: "0" }, inForce.text.split("\n").map((line) => h("div", {}, written(line))))),
  h("div", { class: "buttons" }, button(`Keep my text, and compare it with version ${inForce.version}`, "rebase")));

export function policy(root, refresh) {
  const [about, verdict] = [h("div", { class: "stack" }), h("form", { class: "card stack review" })];
  const outcome = h("div", { class: "stack", role: "status", tabindex: "-1" });
  const text = editor("The policy", edited);
  // An edit outlasts a visit to another view, and a reload.
  const draft = JSON.parse(sessionStorage.getItem("policy-draft"));
  let base = draft?.base; // the policy that the edit started from
  let inForce, reviewed, timer;
  text.text = draft?.text ?? "";
  root.append(card("Policy", h("div", { class: "stack" }, about, text.element, outcome)), verdict);

  const isEdited = () => text.text !== base.text;
  // A node that has missed a policy needs one applied, even an unchanged one.
  const isDue = () => base.id === inForce.id && (isEdited() || Boolean(inForce.warning));

  function draw() {
    show(about,
      h("div", { class: "tools" }, note("In force: ", describe(inForce), "."), isEdited() && button("Discard my edit", "discard")),
      inForce.warning && h("p", { class: "warning" }, inForce.warning),
      base.id !== inForce.id && conflict(inForce));
    verdict.hidden = !reviewed || !isDue();
    show(verdict, !verdict.hidden && review(reviewed));
  }

  async function check() {
    if (!isDue()) return text.showMistakes();
    const edit = { text: text.text, base: base.id };
    const answer = await ask("review-policy", edit).catch(({ message }) => ({ mistakes: [{ message }] }));
    if (edit.text !== text.text || edit.base !== base.id) return;
    text.showMistakes(answer.mistakes);
    reviewed = answer.mistakes ? null : answer;
    draw();
  }

  function edited() {
    if (!inForce) return;
    if (isEdited()) sessionStorage.setItem("policy-draft", JSON.stringify({ base, text: text.text }));
    else sessionStorage.removeItem("policy-draft");
    reviewed = null;
    clearTimeout(timer);
    timer = setTimeout(check, pauseMilliseconds);
    draw();
  }

  function startFrom(policy, content) {
    base = policy;
    text.text = content;
    edited();
  }

  async function apply(event) {
    event.preventDefault();
    const edit = { text: text.text, base: base.id, reviewed: reviewed.fingerprint };
    reviewed = null;
    draw();
    outcome.focus();
    try {
      show(outcome, lines((await act("apply-policy", edit)).lines));
      base = { ...base, text: edit.text }; // so the update takes the new version
    } catch (error) {
      show(outcome, h("p", { class: "problem" }, written(error.message)));
    }
    await refresh();
    edited();
  }

  const restart = (content) => () => {
    show(outcome);
    startFrom(inForce, content());
    text.focus();
  };
  verdict.hidden = true;
  verdict.addEventListener("submit", apply);
  root.addEventListener("input", ({ target }) => target.matches("textarea") && show(outcome));
  onButtons(root, { discard: restart(() => inForce.text), rebase: restart(() => text.text) });

  return async () => {
    const isFirst = !inForce;
    inForce = await read("policy");
    if (!base || (base.id !== inForce.id && !isEdited())) startFrom(inForce, inForce.text);
    else if (isFirst) edited();
    draw();
  };
}
