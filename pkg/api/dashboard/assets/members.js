// Every member, with its addresses, path and traffic.

import { copyable } from "./copy.js";
import { badge, card, h, note, parameter, search, show, table } from "./dom.js";
import { byName, count, latency, number, runs, shortID, size, stateOf, states } from "./format.js";
import { sparkline } from "./graph.js";
import { lastHeard, memberLink, memberName, node } from "./node.js";
import { paged, pageSize } from "./pages.js";

// Every peer ID starts with the same eight characters.
const sharedByIDs = "12D3KooW".length;

const state = (member) => (member === node.status.self ? "this node" : stateOf(member));

const filter = () => parameter("q").trim().toLowerCase();

export function matchesID({ id }, wanted) {
  const lower = id.toLowerCase();
  const end = shortID(lower);
  return (wanted.length > sharedByIDs && lower.startsWith(wanted)) || wanted === end || wanted === end.slice(1);
}

// A letter or two must not match through what all members have: the domain, hexadecimal digits or an ID.
function matches(member, wanted) {
  const dnsName = member.dns_name ?? "";
  const names = [member.name.toLowerCase() || shortID(member.id).toLowerCase(), dnsName.split(".")[0]];
  const inAddress = (address) => (/[.:]/.test(wanted) ? address.includes(wanted) : address.endsWith(`.${wanted}`));
  return names.some((name) => name.includes(wanted))
    || `${dnsName}.`.startsWith(wanted)
    || member.addresses.some(inAddress)
    || (wanted.length >= 3 && state(member).startsWith(wanted))
    || matchesID(member, wanted);
}

const line = (...content) => h("div", {}, content);
const aside = (...content) => h("div", { class: "note" }, content);

const way = (member) => (member.via ? ["via ", memberLink(member.via)] : copyable(member.endpoint));

function columnsFor({ rollout }, wanted) {
  const old = new Set(rollout?.legacy_peers?.map(({ id }) => id));
  return {
    Member: (m) => [
      line(copyable(m.name || m.id, h("strong", {}, memberName(m))), old.has(m.id) && badge("legacy", "EdgeVPN 0.35")),
      m.dns_name && aside(copyable(m.dns_name, m.dns_name)),
      matchesID(m, wanted) && aside(copyable(m.id)),
    ],
    Addresses: (m) => m.addresses.map((address, i) => (i === 0 ? line : aside)(copyable(address))),
    Path: (m) => [line(badge(state(m))), runs(m) && aside(way(m))],
    Latency: (m) => runs(m) && [latency(m.latency_ms), m.loss > 0 && aside(`${Math.round(100 * m.loss)}% lost`)],
    "Last heard": lastHeard,
    Traffic: (m) => m.rx_bytes + m.tx_bytes > 0 && [
      sparkline(node.peerTraffic.get(m.id)),
      aside(`${size(m.rx_bytes)} in, ${size(m.tx_bytes)} out`),
    ],
  };
}

const inOrder = (a, b) => states.indexOf(state(a)) - states.indexOf(state(b)) || byName(a, b);

export function members(root, refresh) {
  const summary = h("p", { class: "note", role: "status" });
  const list = h("div", { class: "members" });
  root.append(card("Members", h("div", { class: "tools" }, search("Filter by name, address or state", refresh), summary), list));

  return () => {
    const wanted = filter();
    const all = [...node.members.values()];
    const found = all.filter((member) => matches(member, wanted)).sort(inOrder);
    const columns = columnsFor(node.status, wanted);
    show(summary, `${wanted && `${number(found.length)} of `}${count(all.length, "member")}`);
    show(list, paged("page", found, pageSize, (rows) => table(columns, rows, "No member matches.")));
  };
}
