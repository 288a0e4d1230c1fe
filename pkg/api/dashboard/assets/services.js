// What members offer: names, zones, forwarded ports, files, exits and routes.

import { copyable } from "./copy.js";
import { badge, card, code, h, note, parameter, search, show, table } from "./dom.js";
import { clip, number, size } from "./format.js";
import { get, memberWithID, node, ownerLink } from "./node.js";
import { paged } from "./pages.js";
import { written } from "./text.js";

const rowsPerPage = 15;

const name = (text) => copyable(text, h("strong", {}, written(text)));

const advice = ({ message, command, router }) =>
  note(router && [ownerLink(router), ": "], message, command && [": ", code(command)]);

const owner = (entry) => ownerLink(entry.PeerID);

const records = ({ Records }) => Object.entries(Records ?? {}).flatMap(([type, lines]) => lines.split("\n").map((data) => (
  h("div", { "data-key": `${type} ${data}` }, h("span", { class: "field" }, written(type)), " ", copyable(data)))));

function readRoutes() {
  const { subnets, exits } = node.status.routes ?? {};
  return [...(subnets ?? []), ...(exits ?? []).map(({ id, state }) => ({ subnet: "internet", routers: [id], state }))];
}

// Each offer's identify returns a row's name, and then the IDs of the members behind it.
const offers = [
  {
    title: "Names", command: "edgevpn dns add", read: () => get("dns"),
    identify: (n) => [n.Regex, n.PeerID],
    columns: { Name: (n) => name(n.Regex), Records: records, Owner: owner },
  },
  {
    title: "Zones", command: "edgevpn zone create", read: () => get("zones"),
    identify: (z) => [z.name, z.owner],
    columns: {
      Zone: (z) => [name(z.name), z.ds && badge("direct", "signed")],
      Records: (z) => number(z.records),
      Owner: (z) => ownerLink(z.owner),
    },
  },
  {
    title: "Forwarded ports", command: "edgevpn service-add", read: () => get("services"),
    identify: (s) => [s.Name, s.PeerID],
    columns: { Name: (s) => name(s.Name), Protocol: (s) => (s.Network === "udp" ? "UDP" : "TCP"), Owner: owner },
  },
  {
    title: "Files", command: "edgevpn file-send", read: () => get("files"),
    identify: (f) => [f.Name, f.PeerID],
    columns: {
      Name: (f) => name(f.Name),
      Size: (f) => f.SHA256 && size(f.Size ?? 0),
      "SHA-256": (f) => f.SHA256 && copyable(f.SHA256, code(written(clip(f.SHA256, 9)))),
      Owner: owner,
    },
  },
  {
    title: "Proxy exits", command: "edgevpn --egress",
    read: async () => (await get("entries", { bucket: "egress" })).filter((e) => e.live),
    identify: (e) => ["", e.owner],
    columns: { Member: (e) => ownerLink(e.owner) },
  },
  {
    title: "Routes", command: "edgevpn --advertise-routes", read: readRoutes,
    identify: (r) => [r.subnet, ...r.routers],
    columns: {
      To: (r) => (r.subnet === "internet" ? r.subnet : [copyable(r.subnet), r.real && note("for ", r.real)]),
      Through: (r) => r.routers.map((id) => h("div", { "data-key": id }, ownerLink(id))),
      State: (r) => [badge(r.state === "in-use" ? "direct" : "idle", r.state), r.advice && advice(r.advice)],
    },
  },
];

function offerCard({ title, command, identify, columns }, rows, wanted) {
  const what = title.toLowerCase();
  const keyOf = (row) => JSON.stringify([title, ...identify(row).slice(0, 2)]);
  const matches = (row) => {
    const [text, ...ids] = identify(row);
    return [text, ...ids.map((id) => memberWithID(id).name)].some((word) => word.toLowerCase().includes(wanted));
  };
  const found = rows.filter(matches);
  const whenEmpty = rows.length ? `No match among ${number(rows.length)}.` : [`No ${what}. Add one with `, code(command), "."];
  const draw = (shown) => table(columns, shown, whenEmpty, keyOf);
  return card(title, paged(`${what.replace(" ", "-")}-page`, found, rowsPerPage, draw, keyOf));
}

export function services(root) {
  const cards = h("div", { class: "offers" }, note("Waiting for the node…"));
  let lists; // each offer's rows

  function draw() {
    const wanted = parameter("q").trim().toLowerCase();
    if (lists) show(cards, offers.map((offer, i) => offerCard(offer, lists[i], wanted)));
  }

  root.append(h("div", { class: "tools" }, search("Filter by name or owner", draw)), cards);
  return async () => {
    draw(); // another page needs nothing from the node
    lists = await Promise.all(offers.map(({ read }) => read()));
    draw();
  };
}
