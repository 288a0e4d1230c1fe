// Reads the node's API, and keeps what the views share.

import { link } from "./dom.js";
import { nameOf } from "./format.js";

// The graphs keep this many readings.
export const readings = 90;
export const pollMilliseconds = 2000;

export class NeedsToken extends Error {}

export async function get(path, query = {}) {
  const bearer = sessionStorage.getItem("bearer");
  const response = await fetch(`/api/${path}?${new URLSearchParams(query)}`, {
    headers: bearer ? { Authorization: `Bearer ${bearer}` } : {},
    signal: AbortSignal.timeout(10_000),
  });
  if (response.status === 401) throw new NeedsToken();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.message);
  return answer;
}

export const node = {
  status: null,
  members: new Map(), // by peer ID, this node included
  traffic: [], // bytes per second as {received, sent}, oldest first
  peerTraffic: new Map(), // the same, by peer ID, for those that have had any
  readAt: 0,
};

const keep = (list = [], reading) => [...list.slice(1 - readings), reading];

export async function readStatus() {
  const status = await get("status");
  const seconds = (performance.now() - node.readAt) / 1000;
  if (node.status) {
    const total = { received: 0, sent: 0 };
    const peerTraffic = new Map();
    for (const peer of status.peers) {
      const before = node.members.get(peer.id) ?? peer;
      const received = Math.max(peer.rx_bytes - before.rx_bytes, 0) / seconds;
      const sent = Math.max(peer.tx_bytes - before.tx_bytes, 0) / seconds;
      total.received += received;
      total.sent += sent;
      if (received + sent > 0 || node.peerTraffic.has(peer.id)) {
        peerTraffic.set(peer.id, keep(node.peerTraffic.get(peer.id), { received, sent }));
      }
    }
    Object.assign(node, { peerTraffic, traffic: keep(node.traffic, total) });
  }
  const members = new Map([status.self, ...status.peers].map((member) => [member.id, member]));
  Object.assign(node, { status, members, readAt: performance.now() });
}

// memberLink names a member, and leads to its row.
export function memberLink(id) {
  return id && link("members", { q: id }, nameOf(node.members.get(id) ?? { id, name: "" }));
}
