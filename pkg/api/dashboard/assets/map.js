// Draws the mesh as this node sees it: itself in the middle, the peers that it
// talks to around it, each at the end of its path, and the rest as a belt of dots.

import { address, svg } from "./dom.js";
import { byName, latency, nameOf, shorten, stateOf, states } from "./format.js";
import { node } from "./node.js";

const carries = (peer) => peer.live && peer.path !== "idle";

const busy = (peer) => {
  const last = node.peerTraffic.get(peer.id)?.at(-1);
  return last && last.received + last.sent > 0;
};

// choose returns the peers that get a label, each relay beside those that it serves.
function choose(peers, room) {
  const relays = new Set(peers.map((peer) => peer.via));
  const weight = (peer) => (relays.has(peer.id) ? 3 : carries(peer) ? 2 : peer.live ? 1 : 0);
  const chosen = peers.toSorted((a, b) => weight(b) - weight(a) || b.rx_bytes + b.tx_bytes - a.rx_bytes - a.tx_bytes).slice(0, room);
  const groupOf = (peer) => nameOf(node.members.get(peer.via) ?? peer) + (peer.via ?? peer.id);
  return chosen.sort((a, b) => groupOf(a).localeCompare(groupOf(b)) || byName(a, b));
}

// place spreads peers over the ring. A relay sits inside it, on the way to its peers.
function place(peers, onRing) {
  const isRelay = (peer) => peers.some((other) => other.via === peer.id);
  const outer = peers.filter((peer) => !isRelay(peer));
  const turn = (peer) => (outer.indexOf(peer) + 0.5) / outer.length;
  const places = new Map(outer.map((peer) => [peer.id, onRing(turn(peer), 1)]));
  for (const relay of peers.filter(isRelay)) {
    const turns = outer.filter((peer) => peer.via === relay.id).map(turn);
    places.set(relay.id, onRing(turns.length ? (turns[0] + turns.at(-1)) / 2 : 0, 0.5));
  }
  return places;
}

// fit shortens a name until it is no wider than room, in whatever font the browser has.
function fit(name, room) {
  const ruler = new OffscreenCanvas(1, 1).getContext("2d");
  ruler.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;
  let letters = 18;
  while (letters > 6 && ruler.measureText(shorten(name, letters)).width > room) letters--;
  return shorten(name, letters);
}

// roomAt is how wide a label may be before it meets a neighbour's, or the map's side.
function roomAt(spot, spots, width) {
  const beside = spots.filter((other) => other !== spot && Math.abs(other.top - spot.top) < 26);
  return Math.min(2 * spot.x, 2 * (width - spot.x), ...beside.map((other) => Math.abs(other.x - spot.x) - 12));
}

function label(peer, { x, y, top }, room) {
  const state = stateOf(peer);
  const detail = [state, latency(peer.latency_ms)].filter(Boolean).join(" · ");
  return svg("a", { href: address("members", { q: peer.id }), class: `peer ${state}`, "aria-label": `${nameOf(peer)}, ${detail}` },
    svg("circle", { class: "halo", cx: x, cy: y, r: 13 }),
    svg("circle", { cx: x, cy: y, r: 7 }),
    svg("text", { x, y: top }, fit(nameOf(peer), room)),
    svg("text", { x, y: top + 14, class: "detail" }, detail));
}

// belt lays dots in rows along the map's foot, and returns them with their height.
function belt(peers, width) {
  const rank = (peer) => states.indexOf(stateOf(peer));
  const pitch = peers.length > 1000 ? 6 : 10;
  const perRow = Math.floor(width / pitch);
  const left = (width - Math.min(peers.length, perRow) * pitch) / 2;
  const dots = peers.toSorted((a, b) => rank(a) - rank(b)).map((peer, i) => svg("circle", {
    class: stateOf(peer), r: pitch * 0.3, cx: left + ((i % perRow) + 0.5) * pitch, cy: 26 + Math.floor(i / perRow) * pitch,
  }, svg("title", {}, `${nameOf(peer)}: ${stateOf(peer)}`)));
  const caption = svg("text", { x: width / 2, y: 12, class: "detail" }, `and ${peers.length.toLocaleString("en")} more`);
  return peers.length ? [[caption, dots], 26 + Math.ceil(peers.length / perRow) * pitch] : [[], 0];
}

export function map(width) {
  const { self, peers } = node.status;
  const narrow = width < 520;
  const height = narrow ? 360 : 440;
  const centre = { x: width / 2, y: height / 2 };
  const onRing = (turn, distance) => {
    const x = Math.round(centre.x + distance * Math.min(centre.x - 56, 290) * Math.sin(2 * Math.PI * turn));
    const y = Math.round(centre.y - distance * (centre.y - 48) * Math.cos(2 * Math.PI * turn));
    return { x, y, top: y < centre.y - 1 ? y - 33 : y + 28 }; // the label is on the side away from the middle
  };
  const named = choose(peers, narrow ? 6 : 14);
  const places = place(named, onRing);
  const [dots, beltHeight] = belt(peers.filter((peer) => !places.has(peer.id)), width);
  const spots = [...places.values()];
  // This node's own name goes above it or below, whichever the paths leave freer.
  const steepness = spots.map(({ x, y }) => (y - centre.y) / Math.hypot(x - centre.x, y - centre.y));
  const ownTop = Math.max(0, ...steepness) > 0.01 - Math.min(0, ...steepness) ? centre.y - 29 : centre.y + 38;

  const edge = (peer) => {
    const from = places.get(peer.via) ?? centre;
    const to = places.get(peer.id);
    return svg("line", { class: `edge ${stateOf(peer)} ${busy(peer) ? "busy" : ""}`, x1: from.x, y1: from.y, x2: to.x, y2: to.y });
  };
  return svg("svg", { class: "map", width, height: height + beltHeight, role: "group", "aria-label": "This node's paths to its peers" },
    named.filter((peer) => peer.live).map(edge),
    svg("g", { class: "self" },
      svg("circle", { class: "halo", cx: centre.x, cy: centre.y, r: 21 }),
      svg("circle", { cx: centre.x, cy: centre.y, r: 11 }),
      svg("text", { x: centre.x, y: ownTop }, fit(nameOf(self), narrow ? 90 : 160))),
    named.map((peer) => label(peer, places.get(peer.id), roomAt(places.get(peer.id), spots, width))),
    svg("g", { class: "belt", transform: `translate(0 ${height})` }, dots));
}
