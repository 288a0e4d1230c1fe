// Shows a ledger's value, which is JSON text. It works on the text, since parsing would round large numbers.

import { h } from "./dom.js";
import { clip } from "./format.js";
import { written } from "./text.js";

const gistLength = 120;

const strings = /"[^"\\]*(?:\\.[^"\\]*)*"/g;
const stringOrField = /("[^"\\]*(?:\\.[^"\\]*)*"?:?)/; // the last may be cut short

const isString = (json) => json.trimStart().startsWith('"');

// textOf is a string's own text, or else the JSON without the escapes that it can do without, such as \u0026.
export function textOf(json) {
  return isString(json) ? JSON.parse(json) : json.replace(strings, (string) => JSON.stringify(JSON.parse(string)));
}

// structure sets the field names apart, and lets lines break before them.
function structure(text) {
  return text.split(stringOrField).map((part, i) => {
    if (i % 2 === 0) return part;
    return part.endsWith('":') ? [h("wbr"), h("span", { class: "field" }, written(part))] : written(part);
  });
}

export function value(json) {
  const text = textOf(json);
  return isString(json) ? h("code", { class: "string" }, written(text)) : h("code", { class: "whole" }, structure(text));
}

// gist is a value's start. It leaves out most of each peer ID in a record, which would fill the line.
export function gist(json) {
  const text = textOf(json);
  if (isString(json)) return h("code", { class: "string" }, written(clip(text, gistLength)));
  return h("code", {}, structure(clip(text.replace(/12D3KooW\w{36}(\w{8})/g, "…$1"), gistLength)));
}
