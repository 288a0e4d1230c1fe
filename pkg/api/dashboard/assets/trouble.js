// Warns when what the page shows is old, until the node has answered again.

import { byID, show } from "./dom.js";
import { duration } from "./format.js";
import { askForToken } from "./login.js";
import { NeedsToken, NoAnswer } from "./node.js";

// A node that hangs is reported after this, long before the request gives up.
const patienceMilliseconds = 4000;

// Each part is {failure, doneAt}. Only its own success ends its failure.
const parts = { status: {}, view: {} };

function cause() {
  const { status, view } = parts;
  const failure = status.failure ?? view.failure;
  if (failure instanceof NeedsToken) return sessionStorage.getItem("bearer") && "The node refused that token.";
  if (status.failure || failure instanceof NoAnswer) return `The node does not answer (${failure.message}).`;
  return failure && `This view cannot be updated (${failure.message}).`;
}

function age() {
  const doneAt = Math.min(parts.status.doneAt ?? Infinity, parts.view.doneAt ?? Infinity);
  const old = doneAt < Infinity ? `What you see is ${duration((Date.now() - doneAt) / 1000)} old. ` : "";
  return `${old}This page keeps trying.`;
}

function warn() {
  const needsToken = parts.status.failure instanceof NeedsToken;
  const text = cause();
  askForToken(needsToken);
  byID("view").classList.toggle("stale", Boolean(text));
  byID("trouble").hidden = !text;
  show(byID("cause"), text);
  show(byID("age"), text && !needsToken && age()); // apart from the alert, which would be read out each second
}

setInterval(() => byID("trouble").hidden || warn(), 1000);

// watched returns step in a form that reports its failure here. It takes the place of the part's earlier step.
export function watched(name, step) {
  const part = {};
  parts[name] = part;
  const fail = (failure) => {
    part.failure = failure;
    // That is news of the node, and must outlast the view.
    if (failure instanceof NoAnswer && parts[name] === part) parts.status.failure ??= failure;
    warn();
  };
  return async () => {
    const late = setTimeout(() => part.failure || fail(new NoAnswer("no reply in time")), patienceMilliseconds);
    try {
      await step();
      Object.assign(part, { failure: undefined, doneAt: Date.now() });
      warn();
    } catch (failure) {
      fail(failure);
    }
    clearTimeout(late);
  };
}
