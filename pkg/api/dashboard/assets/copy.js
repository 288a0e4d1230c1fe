// Puts a button that copies beside names and addresses.

import { byID, code, h, show } from "./dom.js";
import { clip } from "./format.js";
import { plain, written } from "./text.js";

const noticeMilliseconds = 2500;

const spoken = (text) => plain(clip(text, 60));

// copyable copies text exactly, however it is shown.
export function copyable(text, shown = text && code(written(text))) {
  return text && h("span", { class: "copyable", "data-key": text },
    shown,
    h("button", { type: "button", class: "copy", "data-copy": text, title: "Copy", "aria-label": `Copy ${spoken(text)}` }));
}

// A page that came by plain HTTP from another host has no navigator.clipboard.
function copyByCommand(text) {
  const supply = (event) => {
    event.preventDefault();
    event.clipboardData.setData("text/plain", text);
  };
  addEventListener("copy", supply);
  const copied = document.execCommand("copy");
  removeEventListener("copy", supply);
  return copied;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyByCommand(text);
  }
}

let notice;

addEventListener("click", async ({ target }) => {
  const text = target.closest("[data-copy]")?.dataset.copy;
  if (!text) return;
  show(byID("copied"), await copy(text) ? `Copied ${spoken(text)}` : "This browser does not let the page copy.");
  clearTimeout(notice);
  notice = setTimeout(() => show(byID("copied")), noticeMilliseconds);
});
