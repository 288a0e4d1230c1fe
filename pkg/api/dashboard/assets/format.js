// Turns figures and members into text.

function scaled(value, units) {
  let i = 0;
  for (; value >= 999.5 && i < units.length - 1; i++) value /= 1000;
  return `${Number(value.toFixed(value < 10 && i > 0 ? 1 : 0))} ${units[i]}`;
}

export const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);

export const rate = (bytesPerSecond) => scaled(8 * bytesPerSecond, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"]);

export const latency = (ms) => (ms ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : "");

export const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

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

// plain shows the characters that would reorder or hide the text around them.
export const plain = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const nameOf = (member) => plain(member.name) || `…${member.id.slice(-8)}`;

const collator = new Intl.Collator(undefined, { numeric: true });

// byName puts host-9 before host-10.
export const byName = (a, b) => collator.compare(nameOf(a), nameOf(b));

// states are in the order in which members are listed.
export const states = ["this node", "direct", "relay", "stream", "gateway", "idle", "offline"];

// stateOf is a peer's path, or "offline".
export const stateOf = (peer) => (peer.live ? peer.path : "offline");
