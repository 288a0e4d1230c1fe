// Shows what a policy would change, and asks for the admin's word.

import { checkbox, lines } from "./dialog.js";
import { badge, h, note, table } from "./dom.js";
import { count } from "./format.js";
import { paged } from "./pages.js";
import { written } from "./text.js";

const few = 6;

function names(all) {
  const rest = all.slice(few);
  return [
    written(all.slice(0, few).join(", ")),
    rest.length > 0 && h("details", {}, h("summary", {}, `and ${count(rest.length, "other")}`), written(rest.join(", "))),
  ];
}

const columns = {
  Access: (c) => badge(c.kind === "gained" ? "direct" : "rival", c.kind),
  From: (c) => names(c.from),
  To: (c) => names(c.to),
  What: (c) => written(c[c.kind].join(", ")),
};

function accessChanges(changes) {
  const of = (kind) => changes.filter((c) => c[kind].length > 0).map((c) => ({ ...c, kind }));
  const [gained, lost] = [of("gained"), of("lost")];
  const keyOf = (c) => [c.kind, c.from[0], c.to[0]].join(" ");
  return [
    changes.length > 0 && note(`${count(gained.length, "gain")} and ${count(lost.length, "loss", "losses")} of access.`),
    paged("page", [...gained, ...lost], 50, (rows) => table(columns, rows, "No member gains or loses any access.", keyOf)),
  ];
}

function textChanges(diff) {
  const tones = { "+": "direct", "-": "rival", "@": "idle" };
  const changed = diff.trimEnd().split("\n").slice(2).map((line) => h("div", { class: tones[line[0]] }, written(line)));
  return h("details", {}, h("summary", {}, "The lines that change"), h("pre", { class: "diff", tabindex: "0" }, changed));
}

// review is the content of a form that applies the policy.
export const review = ({ summary, changes = [], diff, notes, doubts = [] }) => [
  h("h2", {}, "What would change"),
  accessChanges(changes),
  diff && textChanges(diff),
  note(`The policy is valid (${summary}).`),
  notes && h("div", { class: "warning" }, lines(notes)),
  doubts.map((doubt) => h("div", { class: "warning", "data-key": doubt },
    lines([doubt]), checkbox("That is the member that I mean", "confirmed", { required: true }))),
  h("div", { class: "buttons" }, h("button", { class: "primary" }, "Apply the policy")),
];
