// Draws the mesh as this node sees it: itself in the middle, the peers that it
// talks to around it, each at the end of its path, and the rest as a belt of dots.

import { address, svg } from "./dom.js";
import { byName, latency, nameOf, number, runs, shorten, stateOf, states } from "./format.js";
import { lastHeard, memberWithID, node, silentSeconds } from "./node.js";

const carries = (peer) => runs(peer) && peer.path !== "idle";

const relayOf = (peer) => (runs(peer) ? peer.via : undefined);

// After this much silence, a label says how long it has lasted in place of the latency.
const quietSeconds = 10;

const ruler = new OffscreenCanvas(1, 1).getContext("2d");
const [nameFont, detailFont] = ["600 13px", "400 11.5px"]; // as in drawings.css

const busy = (peer) => {
  const last = node.peerTraffic.get(peer.id)?.at(-1);
  return last && last.received + last.sent > 0;
};

// choose returns the peers that get a label, each relay beside those that it serves.
// The one that has the focus keeps its label.
function choose(peers, room) {
  const relays = new Set(peers.map(relayOf));
  const focused = document.activeElement?.dataset.key;
  const rank = (peer) => [peer.id === focused, relays.has(peer.id), carries(peer), runs(peer), true].indexOf(true);
  const traffic = (peer) => peer.rx_bytes + peer.tx_bytes;
  const chosen = peers.toSorted((a, b) => rank(a) - rank(b) || traffic(b) - traffic(a)).slice(0, room);
  const groupOf = (peer) => nameOf(node.members.get(relayOf(peer)) ?? peer) + (relayOf(peer) ?? peer.id);
  return chosen.sort((a, b) => groupOf(a).localeCompare(groupOf(b)) || byName(a, b));
}

// place spreads peers over the ring. A relay sits inside it, on the way to its peers.
function place(peers, onRing) {
  const isRelay = (peer) => peers.some((other) => relayOf(other) === peer.id);
  const outer = peers.filter((peer) => !isRelay(peer));
  const turn = (peer) => (outer.indexOf(peer) + 0.5) / outer.length;
  const places = new Map(outer.map((peer) => [peer.id, onRing(turn(peer), 1)]));
  for (const relay of peers.filter(isRelay)) {
    const turns = outer.filter((peer) => relayOf(peer) === relay.id).map(turn);
    places.set(relay.id, onRing(turns.length ? (turns[0] + turns.at(-1)) / 2 : 0, 0.5));
  }
  return places;
}

// fitting returns the first text that is no wider than room, in whatever font the browser has, or else the last.
function fitting(texts, font, room) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return texts.find((text) => ruler.measureText(text).width <= room) ?? texts.at(-1);
}

// shortenings are ever shorter forms of a member's name.
const shortenings = (member) => [18, 16, 14, 12, 10, 8, 6].map((letters) => shorten(nameOf(member), letters));

// details are ever shorter ways to say how a peer is reached. Each names the relay, if there is one.
function details(peer) {
  const state = stateOf(peer);
  const quiet = !runs(peer) || silentSeconds(peer) >= quietSeconds;
  const figure = quiet ? peer.last_heard && `last heard ${lastHeard(peer)}` : latency(peer.latency_ms);
  const timed = (text) => [text, figure].filter(Boolean).join(" · ");
  if (!relayOf(peer)) return [timed(state), state];
  const relay = memberWithID(peer.via);
  const via = `via ${nameOf(relay)}`;
  return [timed(`${state} ${via}`), timed(via), ...shortenings(relay).map((name) => `via ${name}`)];
}

const describe = (peer) => `${nameOf(peer)}, ${details(peer)[0]}`;

// roomAt is how wide a label may be before it meets a neighbour's, or the map's side.
function roomAt(spot, spots, width) {
  const beside = spots.filter((other) => other !== spot && Math.abs(other.top - spot.top) < 26);
  return Math.min(200, 2 * spot.x, 2 * (width - spot.x), ...beside.map((other) => Math.abs(other.x - spot.x) - 12));
}

function label(peer, { x, y, top }, room) {
  const attributes = { href: address("members", { q: peer.id }), class: `peer ${stateOf(peer)}`, "data-key": peer.id };
  return svg("a", { ...attributes, "aria-label": describe(peer) },
    svg("circle", { class: "halo", cx: x, cy: y, r: 13 }),
    svg("circle", { cx: x, cy: y, r: 7 }),
    svg("text", { x, y: top }, fitting(shortenings(peer), nameFont, room)),
    svg("text", { x, y: top + 14, class: "detail" }, fitting(details(peer), detailFont, room)));
}

// belt lays dots in rows along the map's foot, and returns them with their height.
function belt(peers, width) {
  const rank = (peer) => states.indexOf(stateOf(peer));
  const pitch = peers.length > width ? 7 : 10;
  const perRow = Math.floor(width / pitch);
  const left = (width - Math.min(peers.length, perRow) * pitch) / 2;
  const dots = peers.toSorted((a, b) => rank(a) - rank(b)).map((peer, i) => svg("circle", {
    class: stateOf(peer), r: pitch * 0.3, cx: left + ((i % perRow) + 0.5) * pitch, cy: 34 + Math.floor(i / perRow) * pitch,
  }, svg("title", {}, describe(peer))));
  const caption = svg("a", { href: "/app/members" },
    svg("text", { x: width / 2, y: 20, class: "detail" }, `and ${number(peers.length)} more`));
  return peers.length ? [[caption, dots], 34 + Math.ceil(peers.length / perRow) * pitch] : [[], 0];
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
    named.filter(runs).map(edge),
    svg("g", { class: "self" },
      svg("circle", { class: "halo", cx: centre.x, cy: centre.y, r: 21 }),
      svg("circle", { cx: centre.x, cy: centre.y, r: 11 }),
      svg("text", { x: centre.x, y: ownTop }, fitting(shortenings(self), nameFont, narrow ? 90 : 160))),
    named.map((peer) => label(peer, places.get(peer.id), roomAt(places.get(peer.id), spots, width))),
    svg("g", { class: "belt", transform: `translate(0 ${height})` }, dots));
}
