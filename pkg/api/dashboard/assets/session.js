// The session that a link from `edgevpn dashboard` opens, and the actions that it can ask for.
// Its key is in sessionStorage, which belongs to this tab and this port alone. A cookie would not.

import { byID, h } from "./dom.js";
import { node } from "./node.js";

class Refused extends Error {}

export const hasSession = () => sessionStorage.getItem("session") !== null;

async function post(path, body) {
  const response = await fetch(path, {
    method: "POST",
    headers: { Authorization: `Bearer ${sessionStorage.getItem("session")}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(90_000),
  }).catch(() => {
    throw new Error("`edgevpn dashboard` does not answer: see whether it still runs");
  });
  const answer = await response.json();
  if (!response.ok) throw new (response.status === 403 ? Refused : Error)(answer.message);
  return answer;
}

function warn(message) {
  byID("no-session")?.remove();
  document.querySelector("header").after(h("p", { id: "no-session", class: "warning", role: "alert" }, message));
}

const linkInAddress = () => new URLSearchParams(location.hash.slice(1)).get("link");

// openSession spends the link that the page was opened with, if any, and takes it out of the history.
export async function openSession() {
  // A new link that is pasted into this tab differs only in its fragment, and so loads nothing.
  addEventListener("hashchange", () => linkInAddress() && location.reload());
  const link = linkInAddress();
  if (!link) return;
  history.replaceState(history.state, "", location.pathname + location.search);
  try {
    const key = await post("/session", link);
    sessionStorage.setItem("session", key);
    sessionStorage.setItem("bearer", key); // for reading
  } catch (error) {
    if (!hasSession()) warn(`This page can change nothing, because ${error.message}.`);
  }
}

// ask runs an action that changes nothing.
export async function ask(action, request = {}) {
  try {
    return await post(`/session/${action}`, request);
  } catch (error) {
    if (error instanceof Refused) {
      sessionStorage.removeItem("session");
      warn(`This page can change nothing, because ${error.message}.`);
    }
    throw error;
  }
}

const kept = new Map(); // by action

// act runs an action that changes something.
export const act = (action, request) => ask(action, request).finally(() => kept.clear());

// read is ask for a view that is updated often. Each answer costs a check of every
// signature in the roster, so it is kept for a few seconds, and longer while the ledger rests.
export function read(action) {
  const { root } = node.status.ledger;
  const last = kept.get(action);
  if (last && performance.now() - last.at < (last.root === root ? 30_000 : 3000)) return last.answer;
  const answer = ask(action);
  kept.set(action, { answer, root, at: performance.now() });
  answer.catch(() => kept.delete(action));
  return answer;
}
