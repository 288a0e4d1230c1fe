// Chooses the view by the address, and keeps it up to date. A view is a function
// that builds itself in an element and returns the function that updates it.

import { code, h, show } from "./dom.js";
import { nameOf } from "./format.js";
import { ledger } from "./ledger.js";
import { members } from "./members.js";
import { NeedsToken, node, pollMilliseconds, readStatus } from "./node.js";
import { overview } from "./overview.js";
import { services } from "./services.js";

const views = new Map([["members", members], ["services", services], ["ledger", ledger]]);
const byID = (id) => document.getElementById(id);

let update;

function open() {
  const name = location.pathname.split("/")[2];
  for (const a of document.querySelectorAll("nav a")) {
    a.ariaCurrent = a.pathname === (views.has(name) ? `/app/${name}` : "/app") ? "page" : null;
  }
  const root = h("div");
  byID("view").replaceChildren(root);
  update = (views.get(name) ?? overview)(root, () => attempt(update));
  if (node.status) attempt(update);
}

// attempt runs a step that reads the API, and shows what went wrong.
async function attempt(step) {
  let failure;
  try {
    await step();
  } catch (error) {
    failure = error;
  }
  const needsToken = failure instanceof NeedsToken;
  const refused = needsToken && sessionStorage.getItem("bearer");
  byID("login").hidden = !needsToken;
  byID("view").hidden = needsToken;
  byID("view").classList.toggle("stale", Boolean(failure));
  byID("trouble").hidden = !failure || (needsToken && !refused);
  show(byID("trouble"), failure && (needsToken
    ? "The node refused that token."
    : `The node does not answer (${failure.message}). This page keeps trying.`));
}

const refresh = () => attempt(async () => {
  await readStatus();
  const { self } = node.status;
  document.title = `${nameOf(self)} · EdgeVPN`;
  show(byID("self"), h("strong", {}, nameOf(self)), code(self.addresses[0]));
  await update();
});

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, pollMilliseconds);
}

addEventListener("click", (event) => {
  const target = event.target.closest('a[href^="/app"]');
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", target.getAttribute("href"));
  open();
  if (!target.closest("nav")) byID("view").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("popstate", open);
addEventListener("resize", () => node.status && attempt(update));

byID("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("bearer", byID("bearer").value.trim());
  refresh();
});

const page = document.documentElement;
page.style.colorScheme = localStorage.getItem("theme") ?? "";
byID("theme").addEventListener("click", () => {
  const dark = page.style.colorScheme ? page.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  page.style.colorScheme = dark ? "light" : "dark";
  localStorage.setItem("theme", page.style.colorScheme);
});

open();
poll();
