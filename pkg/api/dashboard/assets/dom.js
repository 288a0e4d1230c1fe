// Builds the page's elements. Strings only ever become text nodes and attribute
// values, so nothing that a member writes is read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show makes parent's content that of fresh, touching only what differs, so
// that focus, selection and scrolling outlast an update. Listeners are not
// carried over: put them on an ancestor.
export function show(parent, ...fresh) {
  const wanted = [...fill(document.createElement("div"), {}, fresh).childNodes];
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, i) => (present[i] ? patch(present[i], node) : parent.append(node)));
}

function patch(old, node) {
  if (old.isEqualNode(node)) return;
  if (old.nodeName !== node.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(node);
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  show(old, [...node.childNodes]);
}

export const card = (title, ...content) => h("section", { class: "card" }, h("h2", {}, title), content);

export const note = (...text) => h("p", { class: "note" }, text);

export const badge = (kind, text = kind) => h("span", { class: `badge ${kind}` }, text);

export const code = (text) => text && h("code", {}, text);

// link leads to a view of this page.
export function link(view, query, ...content) {
  return h("a", { href: address(view, query) }, content);
}

export const address = (view, query) => `/app/${view}?${new URLSearchParams(query)}`;

// table takes columns as {heading: (row) => cell}. On a narrow screen, each row
// becomes a block whose cells carry their headings.
export function table(columns, rows, whenEmpty) {
  if (rows.length === 0) return note(whenEmpty);
  const headings = Object.keys(columns);
  const cells = (row) => headings.map((name) => h("td", { "data-label": name }, columns[name](row) || ""));
  return h("table", {},
    h("thead", {}, h("tr", {}, headings.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, cells(row)))));
}

// search is a field that keeps its text in the address, as the parameter q.
export function search(label, changed) {
  const url = new URL(location);
  return h("input", {
    type: "search", "aria-label": label, placeholder: label, value: url.searchParams.get("q") ?? "",
    oninput({ target }) {
      url.searchParams.set("q", target.value);
      history.replaceState(null, "", url);
      changed();
    },
  });
}

export const parameter = (name) => new URLSearchParams(location.search).get(name) ?? "";
