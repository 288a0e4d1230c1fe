// What live members offer: names, zones, forwarded ports, files, exits and routes.

import { badge, card, code, h, show, table } from "./dom.js";
import { clip, plain, size } from "./format.js";
import { get, memberLink, node } from "./node.js";

const name = (text) => h("strong", {}, plain(text));
const owner = (entry) => memberLink(entry.PeerID);
const hint = (what, command) => [`No ${what}. Add one with `, code(command), "."];

export function services(root) {
  root.className = "offers";
  return async () => {
    const [names, zones, ports, files, exits] = await Promise.all([
      get("dns"), get("zones"), get("services"), get("files"), get("entries", { bucket: "egress" }),
    ]);
    const { subnets, exits: exitNodes } = node.status.routes ?? {};
    const routes = [...(subnets ?? []), ...(exitNodes ?? []).map(({ id, state }) => ({ subnet: "internet", routers: [id], state }))];
    show(root,
      card("Names", table({
        Name: (n) => name(n.Regex),
        Records: (n) => Object.entries(n.Records).map(([type, data]) => h("div", {}, code(plain(`${type} ${data}`)))),
        Owner: owner,
      }, names, hint("published names", "edgevpn dns add"))),
      card("Zones", table({
        Zone: (z) => [name(z.name), " ", z.ds && badge("direct", "signed")],
        Records: (z) => z.records.toLocaleString("en"),
        Owner: (z) => memberLink(z.owner),
      }, zones, hint("zones", "edgevpn zone create"))),
      card("Forwarded ports", table({
        Name: (s) => name(s.Name), Protocol: (s) => (s.Network === "udp" ? "UDP" : "TCP"), Owner: owner,
      }, ports, hint("forwarded ports", "edgevpn service-add"))),
      card("Files", table({
        Name: (f) => name(f.Name),
        Size: (f) => f.SHA256 && size(f.Size ?? 0),
        "SHA-256": (f) => f.SHA256 && h("code", { title: plain(f.SHA256) }, plain(clip(f.SHA256, 13))),
        Owner: owner,
      }, files, hint("files", "edgevpn file-send"))),
      card("Proxy exits", table({
        Member: (e) => memberLink(e.owner),
      }, exits.filter((e) => e.live), hint("exits", "edgevpn --egress"))),
      card("Routes", table({
        To: (r) => code(r.subnet),
        Through: (r) => r.routers.map((id) => h("div", {}, memberLink(id))),
        State: (r) => badge(r.state === "in-use" ? "direct" : "idle", r.state),
      }, routes, hint("routes", "edgevpn --advertise-routes"))));
  };
}
