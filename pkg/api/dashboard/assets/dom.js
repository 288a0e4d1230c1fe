// Builds the page's elements. Strings only ever become text nodes and attribute
// values, so nothing that a member writes is read as markup.

import { patch } from "./patch.js";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byID = (id) => document.getElementById(id);

// show makes parent's content that of fresh, touching only what differs, so that
// focus, selection and scrolling outlast an update. Give each item of a list a
// data-key. Listeners are not carried over: put them on an ancestor.
export const show = (parent, ...fresh) => patch(parent, [...h("div", {}, fresh).childNodes]);

export const card = (title, ...content) => h("section", { class: "card" }, h("h2", {}, title), content);

export const note = (...text) => h("p", { class: "note" }, text);

export const badge = (kind, text = kind) => h("span", { class: `badge ${kind}` }, text);

export const code = (text) => text && h("code", {}, text);

export const address = (view, query) => `/app/${view}?${new URLSearchParams(query)}`;

// link leads to a view of this page.
export const link = (view, query, ...content) => h("a", { href: address(view, query) }, content);

export const parameter = (name) => new URLSearchParams(location.search).get(name) ?? "";

// amended returns the present address with some parameters changed. An empty value removes one.
export function amended(changes) {
  const url = new URL(location);
  for (const [name, value] of new URLSearchParams(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url.pathname + url.search;
}

// choice is a link that changes some parameters of the view, and leaves the others and the focus as they are.
export function choice(changes, attributes, ...content) {
  const amend = new URLSearchParams(changes);
  return h("a", { href: amended(changes), "data-amend": amend, "data-key": amend, ...attributes }, content);
}

// table takes columns as {heading: (row) => cell}. On a narrow screen, each row
// becomes a block whose cells carry their headings.
export function table(columns, rows, whenEmpty, keyOf = (row) => row.id) {
  if (rows.length === 0) return note(whenEmpty);
  const headings = Object.keys(columns);
  const cells = (row) => headings.map((name) => h("td", { "data-label": name }, columns[name](row) || ""));
  return h("table", {},
    h("thead", {}, h("tr", {}, headings.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", {}, rows.map((row) => h("tr", { "data-key": keyOf(row) }, cells(row)))));
}

// search is a field that keeps its text in the address, as the parameter q. Typing returns every list to its first page.
export function search(label, changed) {
  return h("input", {
    type: "search", "aria-label": label, placeholder: label, value: parameter("q"), autocapitalize: "off", spellcheck: "false",
    oninput({ target }) {
      const pages = [...new URLSearchParams(location.search).keys()].filter((name) => name.endsWith("page"));
      history.replaceState(history.state, "", amended([["q", target.value], ...pages.map((name) => [name, ""])]));
      changed();
    },
  });
}
