// Turns figures and members into text.

import { plain } from "./text.js";

export { plain };

function scaled(value, units) {
  let i = 0;
  for (; value >= 999.5 && i < units.length - 1; i++) value /= 1000;
  return `${Number(value.toFixed(value < 10 && i > 0 ? 1 : 0))} ${units[i]}`;
}

export const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);

export const rate = (bytesPerSecond) => scaled(8 * bytesPerSecond, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"]);

export const latency = (ms) => (ms ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : "");

export const number = (n) => n.toLocaleString("en");

export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;

export function duration(seconds) {
  const units = [["days", 86400], ["h", 3600], ["min", 60]];
  const [unit, length] = units.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.floor(Math.max(seconds, 0) / length)} ${unit}`;
}

// Swedish writes local time as 2026-01-31 23:59:59, which reads the same everywhere.
export const time = (text) => new Date(text).toLocaleString("sv");

export function clip(text, length) {
  const characters = [...text];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : text;
}

// shorten keeps a name's end, where the hosts of a fleet differ.
export function shorten(name, length) {
  const characters = [...name];
  return characters.length > length ? clip(name, length - 4) + characters.slice(-4).join("") : name;
}

export const shortID = (id) => `…${id.slice(-8)}`;

export const nameOf = (member) => plain(member.name) || shortID(member.id);

const collator = new Intl.Collator(undefined, { numeric: true });

// byName puts host-9 before host-10.
export const byName = (a, b) => collator.compare(a.name || a.id, b.name || b.id);

// absences are the states of a member that does not run, or may not.
export const absences = ["silent", "stopped", "offline"];

// states are in the order in which members are listed.
export const states = ["this node", "direct", "relay", "stream", "gateway", "idle", ...absences];

export const runs = (peer) => !absences.includes(peer.state);

// stateOf is the path to a peer that runs, or else one of the absences.
export const stateOf = (peer) => (runs(peer) ? peer.path : peer.state);
