// Every member, with its addresses, path and traffic.

import { badge, card, code, h, note, parameter, search, show, table } from "./dom.js";
import { byName, count, latency, nameOf, size, stateOf, states } from "./format.js";
import { sparkline } from "./graph.js";
import { memberLink, node } from "./node.js";

const state = (member) => (member === node.status.self ? "this node" : stateOf(member));

const lines = (first, second) => [h("div", {}, first), h("div", { class: "note" }, second)];

const columns = {
  Member: (m) => lines(h("strong", { title: m.id }, nameOf(m)), m.dns_name),
  Addresses: (m) => lines(code(m.addresses[0]), code(m.addresses.slice(1).join(" "))),
  Path: (m) => lines(badge(state(m)), m.via ? ["via ", memberLink(m.via)] : code(m.endpoint)),
  Latency: (m) => latency(m.latency_ms),
  Traffic: (m) => m.rx_bytes + m.tx_bytes > 0 && lines(sparkline(node.peerTraffic.get(m.id)), `${size(m.rx_bytes)} in, ${size(m.tx_bytes)} out`),
};

export function members(root, refresh) {
  const [summary, list] = [note(), h("div", { class: "members" })];
  root.append(card("Members", h("div", { class: "tools" }, search("Filter by name, address or path", refresh), summary), list));

  return () => {
    const wanted = parameter("q").trim().toLowerCase();
    const all = [...node.members.values()];
    const matches = (m) => [m.name, m.dns_name, m.id, state(m), ...m.addresses].join("\n").toLowerCase().includes(wanted);
    const shown = all.filter(matches).sort((a, b) => states.indexOf(state(a)) - states.indexOf(state(b)) || byName(a, b));
    show(summary, wanted && `${shown.length} of `, count(all.length, "member"));
    show(list, table(columns, shown, "No member matches."));
  };
}
