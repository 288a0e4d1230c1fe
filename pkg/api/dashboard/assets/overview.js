// The first view: warnings, headline figures, the map, traffic and the rollout.

import { badge, card, code, h, note, show } from "./dom.js";
import { count, plain, rate, size, stateOf } from "./format.js";
import { graph } from "./graph.js";
import { map } from "./map.js";
import { memberLink, node } from "./node.js";

const tile = (name, figure, detail) => h("div", { class: "card tile" }, h("h2", {}, name), h("strong", {}, figure), note(detail));

function tiles({ peers, ledger, ownership }) {
  const inState = (state) => peers.filter((peer) => stateOf(peer) === state).length;
  const [direct, relay, stream, offline] = ["direct", "relay", "stream", "offline"].map(inState);
  const total = (field) => size(peers.reduce((sum, peer) => sum + peer[field], 0));
  const last = node.traffic.at(-1) ?? { received: 0, sent: 0 };
  return [
    tile("Members", `${(peers.length + 1 - offline).toLocaleString("en")} live`, offline ? `${offline} offline` : "none offline"),
    tile("Paths in use", `${direct} direct`, `${relay} relayed, ${stream} by stream`),
    tile("Traffic", rate(last.received + last.sent), `${total("rx_bytes")} in, ${total("tx_bytes")} out`),
    tile("Ledger", count(ledger.entries, "entry", "entries"), [`${ownership}, root `, code(ledger.root.slice(0, 8))]),
  ];
}

const warning = ({ code: name, message }) => h("p", { class: "warning" }, h("strong", {}, name), h("span", {}, plain(message)));

function rolloutOf({ ownership, rollout }) {
  const { safe_to_enforce: safe = true, in_the_way: blockers, legacy_peers: old } = rollout ?? {};
  let verdict = badge("direct", ownership === "enforce" ? "Enforcing ownership" : "Safe to enforce");
  if (!safe) verdict = badge("relay", ownership === "enforce" ? "Enforcing, and refusing some members" : "Not yet safe to enforce");
  return [
    h("p", {}, verdict),
    note(old?.length ? `EdgeVPN 0.35 still runs on ${count(old.length, "member")}.` : "No member runs EdgeVPN 0.35."),
    !safe && h("ul", {}, blockers.map(({ id, reason }) => h("li", {}, memberLink(id), `: ${reason}`))),
  ];
}

function describe(self) {
  const facts = { Name: self.dns_name, Addresses: self.addresses, Interface: self.interface, Version: self.version };
  return Object.entries(facts).filter(([, value]) => value?.length)
    .map(([name, value]) => [h("dt", {}, name), h("dd", {}, [value].flat().map((text) => h("div", {}, code(text))))]);
}

export function overview(root) {
  const part = (name, tag = "div") => h(tag, { class: name });
  const [warnings, figures, mesh, traffic, rollout] = ["warnings", "tiles", "mesh", "traffic", "rollout"].map((name) => part(name));
  const facts = part("facts", "dl");
  const legend = (...kinds) => h("p", { class: "legend" }, kinds.map((kind) => h("span", { class: kind }, kind)));
  root.append(warnings, figures, h("div", { class: "columns" },
    card("Mesh", mesh, legend("direct", "relay", "stream", "idle", "offline")),
    h("div", {}, card("Traffic", traffic, legend("received", "sent")), card("This node", facts), card("Rollout", rollout))));

  return () => {
    const { status } = node;
    show(warnings, status.warnings.map(warning));
    show(figures, tiles(status));
    show(mesh, map(mesh.clientWidth), status.peers.length === 0 && note("No peers yet. Start edgevpn with the same token on another host."));
    show(traffic, graph(node.traffic, traffic.clientWidth, 150));
    show(facts, describe(status.self));
    show(rollout, rolloutOf(status));
  };
}
