// Reads the node's API, and keeps what the views share.

import { address, badge, h } from "./dom.js";
import { duration, runs, shortID } from "./format.js";
import { written } from "./text.js";

// The graphs keep this many readings.
export const readings = 90;
export const pollMilliseconds = 2000;
const timeoutMilliseconds = 10_000;

export class NeedsToken extends Error {}
export class NoAnswer extends Error {}

function noAnswer(error) {
  throw new NoAnswer(error.name === "TimeoutError" ? "no reply in time" : "no connection");
}

export async function get(path, query = {}) {
  const bearer = sessionStorage.getItem("bearer");
  const response = await fetch(`/api/${path}?${new URLSearchParams(query)}`, {
    headers: bearer ? { Authorization: `Bearer ${bearer}` } : {},
    signal: AbortSignal.timeout(timeoutMilliseconds),
  }).catch(noAnswer);
  if (response.status === 401) throw new NeedsToken("the token is missing or wrong");
  if (response.ok) return response.json().catch(noAnswer);
  const problem = await response.json().catch(() => ({})); // a proxy's is no JSON
  throw new Error(problem.message ?? `status ${response.status}`);
}

export const node = {
  status: null,
  members: new Map(), // by peer ID, this node included
  traffic: [], // bytes per second as {received, sent}, oldest first
  peerTraffic: new Map(), // the same, by peer ID, for those that have had any
  readAt: 0,
};

const keep = (list = [], reading) => [...list.slice(1 - readings), reading];

// graphsWith returns the graphs with one more reading. After a gap they start again, since they take readings to be evenly spaced.
function graphsWith(status, seconds) {
  if (!node.status || seconds > timeoutMilliseconds / 1000) return { traffic: [], peerTraffic: new Map() };
  const between = (before, after) => ({
    received: Math.max(after.rx_bytes - before.rx_bytes, 0) / seconds,
    sent: Math.max(after.tx_bytes - before.tx_bytes, 0) / seconds,
  });
  const peerTraffic = new Map();
  for (const peer of status.peers) {
    const reading = between(node.members.get(peer.id) ?? peer, peer);
    if (reading.received + reading.sent > 0 || node.peerTraffic.has(peer.id)) {
      peerTraffic.set(peer.id, keep(node.peerTraffic.get(peer.id), reading));
    }
  }
  return { traffic: keep(node.traffic, between(node.status.traffic, status.traffic)), peerTraffic };
}

export async function readStatus() {
  const status = await get("status");
  const readAt = Date.now();
  const graphs = graphsWith(status, Math.max(readAt - node.readAt, 1) / 1000);
  const members = new Map([status.self, ...status.peers].map((member) => [member.id, member]));
  Object.assign(node, graphs, { status, members, readAt });
}

export const memberWithID = (id) => node.members.get(id) ?? { id, name: "" };

export const memberName = (member) => (member.name ? written(member.name) : shortID(member.id));

// silentSeconds goes by the node's clock alone, since the browser's may differ.
export const silentSeconds = (peer) => (new Date(node.status.time) - new Date(peer.last_heard)) / 1000;

export const lastHeard = (peer) => peer.last_heard && `${duration(silentSeconds(peer))} ago`;

// memberLink names a member, and leads to its row.
export function memberLink(id) {
  return id && h("a", { href: address("members", { q: id }), "data-key": id }, memberName(memberWithID(id)));
}

// ownerLink is memberLink, with a word if the member does not run.
export function ownerLink(id, live = true) {
  const member = memberWithID(id);
  const absence = runs(member) ? !live && "offline" : member.state;
  return [memberLink(id), absence && [" ", badge(absence)]];
}
