// Shows what members have written as they wrote it, with a mark for each
// character that cannot be seen or that would reorder the text around it.

import { h } from "./dom.js";

const emoji = String.raw`\p{Extended_Pictographic}`;
const partOfEmoji = String.raw`(?<=${emoji})\uFE0F|(?<=[${emoji}\p{Emoji_Modifier}\uFE0F])\u200D(?=${emoji})`;
const unseen = String.raw`(?! |${partOfEmoji})[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]`;
const everyUnseen = new RegExp(unseen, "gu");
const unseenOrSpaces = new RegExp(`(${unseen}|^ +| {2,}| $)`, "u");

const escapes = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

const nameOfCharacter = (c) => escapes[c] ?? `U+${c.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

function mark(found) {
  if (found.startsWith(" ")) return h("span", { class: "spaces" }, found);
  return [h("span", { class: "unseen" }, nameOfCharacter(found)), found === "\n" && h("br")];
}

export const written = (text) => h("bdi", {}, text.split(unseenOrSpaces).map((part, i) => (i % 2 ? mark(part) : part)));

// plain is written for where there can be no elements: attributes, titles and drawings.
export const plain = (text) => text.replace(everyUnseen, (c) => `<${nameOfCharacter(c)}>`);
