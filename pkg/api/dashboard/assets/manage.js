// Offers those of the views that run the network to which the session has a right.

import { audit } from "./audit.js";
import { devices } from "./devices.js";
import { address, card, code, h, note, parameter, show } from "./dom.js";
import { invites } from "./invites.js";
import { policy } from "./policy.js";
import { roster } from "./roster.js";
import { hasSession, read } from "./session.js";

const tabs = [
  { name: "members", title: "Members", right: "admin", view: roster },
  { name: "invites", title: "Invites", right: "admin", view: invites },
  { name: "devices", title: "Devices", right: "devices", view: devices },
  { name: "policy", title: "Policy", right: "admin", view: policy },
  { name: "audit", title: "Audit trail", right: "audit", view: audit },
];

export const howToAct = (what) => note(`This page only reads. To ${what}, run `, code("sudo edgevpn dashboard"), " and open the link that it prints.");

export function manage(root, refresh) {
  const [bar, limits, body] = [h("div", { class: "tabs", role: "navigation", "aria-label": "Manage" }), h("div"), h("div")];
  root.className = "manage";
  root.append(bar, body, limits);
  let current, update;

  return async () => {
    const rights = hasSession() ? await read("rights") : {};
    const offered = tabs.filter(({ right }) => rights[right]);
    const tab = offered.find(({ name }) => name === parameter("tab")) ?? offered[0];
    show(bar, offered.map((t) => h("a", { href: address("manage", { tab: t.name }), "aria-current": t === tab && "page" }, t.title)));
    show(limits,
      !hasSession() && card("Manage", howToAct("invite, tag, rename or revoke members, add devices or edit the policy")),
      rights.why_not && card("Only for admins", note(`This session cannot invite, tag, rename, revoke or edit the policy, because ${rights.why_not}.`)));
    if (tab !== current) {
      current = tab;
      body.replaceChildren(h("div"));
      update = tab?.view(body.firstChild, refresh);
    }
    await update?.();
  };
}
