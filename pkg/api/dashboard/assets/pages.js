// Divides long lists into pages. A list's page number is a parameter of the address, whose name ends in "page".

import { amended, choice, h, parameter } from "./dom.js";
import { number } from "./format.js";
import { inUse } from "./patch.js";

// The node's pages of ledger entries have this size too.
export const pageSize = 100;

export const pageNumber = (name) => Math.min(Math.max(Number.parseInt(parameter(name), 10) || 1, 1), Number.MAX_SAFE_INTEGER);

// rowInUse reports whether the row with a key has the focus or a selection. Such a row is not pushed off its page.
export function rowInUse() {
  const rows = inUse().map((node) => (node instanceof Element ? node : node?.parentElement)?.closest("tr"));
  return (key) => key !== undefined && rows.some((row) => row?.dataset.key === key);
}

// withPagers puts the way to the other pages above a list, and below a long one.
export function withPagers(name, { page, total, size }, list) {
  const last = Math.ceil(total / size);
  if (last <= 1) return list;
  const [from, to] = [(page - 1) * size + 1, Math.min(page * size, total)];
  const steps = Object.entries({ First: 1, Previous: page - 1, Next: page + 1, Last: last });
  const pager = (key, step) => h("nav", { class: "pager", "aria-label": "Pages", "data-key": key },
    h("span", { class: "note" }, `${number(from)}–${number(to)} of ${number(total)}`),
    steps.map(([text, target]) => {
      const within = Math.min(Math.max(target, 1), last);
      return step({ [name]: within }, { "data-key": `${name} ${key} ${text}`, "aria-disabled": within === page && "true" }, text);
    }));
  const toTop = (changes, attributes, text) => h("a", { href: amended(changes), ...attributes }, text);
  return [pager("above", choice), list, size >= pageSize && to - from >= 10 && pager("below", toTop)];
}

// paged has draw show the present page of rows.
export function paged(name, rows, size, draw, keyOf = (row) => row.id) {
  const page = Math.min(pageNumber(name), Math.ceil(rows.length / size));
  const used = rowInUse();
  const shown = rows.filter((row, i) => Math.floor(i / size) === page - 1 || used(keyOf(row)));
  return withPagers(name, { page, total: rows.length, size }, draw(shown));
}
