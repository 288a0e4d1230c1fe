// Chooses the view by the address, and keeps it up to date. A view is a function
// that builds itself in an element and returns the function that updates it.

import { access } from "./access.js";
import { copyable } from "./copy.js";
import { byID, h, show } from "./dom.js";
import { exit } from "./exit.js";
import { nameOf } from "./format.js";
import { ledger } from "./ledger.js";
import { onToken } from "./login.js";
import { manage } from "./manage.js";
import { members } from "./members.js";
import { onNavigation, restorePlace } from "./navigation.js";
import { memberName, node, pollMilliseconds, readStatus } from "./node.js";
import { overview } from "./overview.js";
import { services } from "./services.js";
import { openSession } from "./session.js";
import "./theme.js";
import { watched } from "./trouble.js";

const views = new Map([
  ["members", members],
  ["services", services],
  ["ledger", ledger],
  ["access", access],
  ["exit", exit],
  ["manage", manage],
]);

// inTurn keeps the calls of step from overlapping. Those that come during one share the next.
function inTurn(step) {
  let latest = Promise.resolve();
  let waiting = false;
  return () => {
    if (!waiting) {
      waiting = true;
      latest = latest.then(() => {
        waiting = false;
        return step();
      });
    }
    return latest;
  };
}

let updateView;

const redraw = () => node.status && updateView();

function open() {
  const name = location.pathname.split("/")[2];
  for (const a of document.querySelectorAll("header nav a")) {
    a.ariaCurrent = a.pathname === (views.has(name) ? `/app/${name}` : "/app") ? "page" : null;
  }
  const root = h("div");
  byID("view").replaceChildren(root);
  const update = (views.get(name) ?? overview)(root, redraw);
  updateView = inTurn(watched("view", async () => {
    if (root.isConnected) await update();
    if (root.isConnected) restorePlace();
  }));
  redraw();
}

const refresh = inTurn(watched("status", async () => {
  await readStatus();
  const { self } = node.status;
  document.title = `${nameOf(self)} · EdgeVPN`;
  show(byID("self"), h("strong", {}, memberName(self)), copyable(self.addresses[0]));
  byID("view").hidden = false; // a view measures its width
  redraw();
}));

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, pollMilliseconds);
}

await openSession();
onNavigation(open, redraw);
onToken(refresh);
addEventListener("resize", redraw);
document.addEventListener("visibilitychange", () => document.hidden || refresh());

open();
poll();
