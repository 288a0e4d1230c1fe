// Shows a secret that is for another machine: as a QR code, as text, and as a file to save.

import { h, note, svg } from "./dom.js";

function qrCode(rows) {
  const runs = rows.flatMap((row, y) => [...row.matchAll(/1+/g)].map((run) => `M${run.index} ${y}h${run[0].length}v1h-${run[0].length}z`));
  const code = svg("svg", { class: "qr", viewBox: `0 0 ${rows.length} ${rows.length}`, role: "img", "aria-label": "QR code" },
    svg("path", { d: runs.join("") }));
  code.style.setProperty("--step", `${rows.length / devicePixelRatio}px`);
  return code;
}

function save(text, file) {
  const href = URL.createObjectURL(new Blob([`${text}\n`], { type: "application/octet-stream" }));
  h("a", { href, download: file }).click();
  URL.revokeObjectURL(href);
}

export function handout({ secret, qr }, file) {
  // Not a field, whose value a browser may store to restore the tab, or send to be spell-checked.
  const text = h("pre", { class: "secret", tabindex: "0", translate: "no" }, secret);
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(secret);
      target.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(text);
      target.textContent = "Selected: press Ctrl-C";
    }
  }
  return [
    note("This is shown only once. Whoever has it can join the network."),
    qr && qrCode(qr),
    h("div", { class: "buttons" },
      h("button", { type: "button", onclick: copy }, "Copy"),
      h("button", { type: "button", onclick: () => save(secret, file) }, "Save as a file")),
    text,
  ];
}
