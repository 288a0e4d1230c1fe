// A card with a long table that can be filtered and paged.

import { card, code, h, note, parameter, search, show, table } from "./dom.js";
import { count, number, shortID } from "./format.js";
import { matchesID } from "./members.js";
import { paged, pageSize } from "./pages.js";
import { written } from "./text.js";

// nameAndKey puts the end of a member's key beneath its name, since members choose their own.
export const nameAndKey = ({ id, name }) => [
  h("div", {}, h("strong", {}, written(name))),
  h("div", { class: "note key", title: id }, code(shortID(id))),
];

// listCard returns the card, and the function that gives it its rows. A row matches the filter by one of
// the texts in textOf(row), or by the peer ID of one of the members in membersOf(row).
export function listCard({ title, noun, tools, columns, textOf, membersOf = () => [], keyOf, refresh }) {
  const [summary, list] = [note(), h("div", { class: "list" })];
  const element = card(title, h("div", { class: "tools" }, search(`Filter the ${noun}s`, refresh), summary, tools), list);
  return [element, (all) => {
    const wanted = parameter("q").trim().toLowerCase();
    const shown = all.filter((row) => textOf(row).join("\n").toLowerCase().includes(wanted) || membersOf(row).some((m) => matchesID(m, wanted)));
    show(summary, wanted && `${number(shown.length)} of `, count(all.length, noun));
    const whenEmpty = wanted ? `No ${noun} matches.` : `There are no ${noun}s.`;
    show(list, paged("page", shown, pageSize, (rows) => table(columns, rows, whenEmpty, keyOf), keyOf));
  }];
}
