// The first view: warnings, headline figures, the map, traffic and the rollout.

import { copyable } from "./copy.js";
import { badge, card, code, h, link, note, show } from "./dom.js";
import { absences, count, number, rate, runs, shortID, size, stateOf } from "./format.js";
import { graph } from "./graph.js";
import { map } from "./map.js";
import { memberLink, node } from "./node.js";
import { paged } from "./pages.js";
import { written } from "./text.js";

const blockersPerPage = 5;

const tile = (name, figure, detail) => h("div", { class: "card tile" }, h("h2", {}, name), h("strong", {}, figure), note(detail));

function tiles({ peers, traffic, ledger, ownership }) {
  const inState = (state) => number(peers.filter((peer) => stateOf(peer) === state).length);
  const absent = absences.filter((state) => peers.some((peer) => peer.state === state)).map((state, i) => (
    h("span", { "data-key": state }, i > 0 && ", ", link("members", { q: state }, `${inState(state)} ${state}`))));
  const last = node.traffic.at(-1) ?? { received: 0, sent: 0 };
  return [
    tile("Members", `${number(peers.filter(runs).length + 1)} live`, absent.length ? absent : "none offline"),
    tile("Paths in use", `${inState("direct")} direct`, `${inState("relay")} relayed, ${inState("stream")} by stream`),
    tile("Traffic", rate(last.received + last.sent), `${size(traffic.rx_bytes)} in, ${size(traffic.tx_bytes)} out`),
    tile("Ledger", count(ledger.entries, "entry", "entries"), [`${ownership}, root `, code(ledger.root.slice(0, 8))]),
  ];
}

const warning = ({ code: name, message }) => h("p", { class: "warning", "data-key": name }, h("strong", {}, name), " ", written(message));

const blockerList = (blockers) => h("ul", {}, blockers.map(({ id, reason }) => (
  h("li", { "data-key": id }, memberLink(id), ": ", written(reason)))));

function rolloutOf({ ownership, rollout }) {
  const { safe_to_enforce: safe = true, in_the_way: blockers, legacy_peers: old } = rollout ?? {};
  let verdict = badge("direct", ownership === "enforce" ? "Enforcing ownership" : "Safe to enforce");
  if (!safe) verdict = badge("relay", ownership === "enforce" ? "Enforcing, and refusing some members" : "Not yet safe to enforce");
  return [
    h("p", {}, verdict),
    note(old?.length ? `EdgeVPN 0.35 still runs on ${count(old.length, "member")}.` : "No member runs EdgeVPN 0.35."),
    !safe && paged("page", blockers, blockersPerPage, blockerList),
  ];
}

function describe(self) {
  const facts = {
    Name: copyable(self.dns_name),
    Addresses: self.addresses.length > 0 && self.addresses.map((address) => h("div", { "data-key": address }, copyable(address))),
    ID: copyable(self.id, code(shortID(self.id))),
    Interface: code(self.interface),
    Version: code(self.version),
  };
  return Object.entries(facts).filter(([, fact]) => fact)
    .map(([name, fact]) => [h("dt", { "data-key": name }, name), h("dd", { "data-key": name }, fact)]);
}

export function overview(root) {
  const part = (name, tag = "div") => h(tag, { class: name });
  const [warnings, figures, mesh, traffic, rollout] = ["warnings", "tiles", "mesh", "traffic", "rollout"].map((name) => part(name));
  const facts = part("facts", "dl");
  const legend = (...kinds) => h("p", { class: "legend" }, kinds.map((kind) => h("span", { class: kind }, kind)));
  root.append(warnings, figures, h("div", { class: "columns" },
    card("Mesh", mesh, legend("direct", "relay", "stream", "idle", ...absences)),
    h("div", {}, card("Traffic", traffic, legend("received", "sent")), card("This node", facts), card("Rollout", rollout))));

  return () => {
    const { status } = node;
    const alone = status.peers.length === 0;
    show(warnings, status.warnings.map(warning));
    show(figures, tiles(status));
    show(mesh, map(mesh.clientWidth), alone && note("No peers yet. Start edgevpn with the same token on another host."));
    show(traffic, graph(node.traffic, traffic.clientWidth, 150));
    show(facts, describe(status.self));
    show(rollout, rolloutOf(status));
  };
}
