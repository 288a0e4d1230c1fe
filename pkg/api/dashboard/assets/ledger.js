// Browses the ledger: a bucket's entries, one key's story, and recent refusals.

import { address, badge, card, code, h, link, note, parameter, search, show, table } from "./dom.js";
import { clip, plain, time } from "./format.js";
import { get, memberLink, node } from "./node.js";

// More entries than this are reached by filtering.
const limit = 200;

const keyLink = ({ bucket, key }) => link("ledger", { bucket, key }, plain(key));

const moment = (text) => h("time", { datetime: text }, time(text));

// json sets a value's field names apart, and lets lines break before them. It
// works on the text, since parsing would round large numbers.
const json = (text) => h("code", {}, plain(text).split(/("(?:[^"\\]|\\.)*":?)/).map((part) => (
  part.endsWith('":') ? [h("wbr"), h("span", { class: "field" }, part)] : part)));

// gist leaves out most of each peer ID, which would fill the line.
const gist = (value) => clip(value.replace(/12D3KooW\w{36}(\w{8})/g, "…$1"), 88);

const entryColumns = {
  Key: keyLink,
  Owner: (e) => [memberLink(e.owner), " ", !e.live && badge("offline")],
  Value: (e) => json(gist(e.value)),
  Written: (e) => moment(e.updated_at),
};

const recordColumns = {
  Standing: (r) => badge(r.standing),
  Owner: (r) => memberLink(r.owner),
  Liveness: (r) => r.life && [h("div", {}, r.life), h("time", { class: "note" }, `heard ${r.silent_seconds ?? 0} s ago`)],
  Value: (r) => json(r.value),
  Written: (r) => moment(r.updated_at),
};

const refusalTable = (refusals) => table({
  Entry: (r) => [`${plain(r.bucket)} / `, keyLink(r)],
  Author: (r) => memberLink(r.author),
  Reason: (r) => [r.accepted && [badge("relay", "accepted under observe"), " "], plain(r.detail)],
  When: (r) => moment(r.time),
}, refusals.toReversed(), "Nothing was refused lately.");

async function keyStory(bucket, key) {
  const why = await get(`why/${encodeURIComponent(bucket)}/${encodeURIComponent(key)}`);
  return card(plain(key),
    note(why.owned ? `Only its owner may write it. Expiry: ${why.expiry}.` : "Any member may write it."),
    table(recordColumns, why.records, "There is no such entry."));
}

export function ledger(root, refresh) {
  const [tabs, entries, story, refused] = [h("nav", { class: "chips", "aria-label": "Buckets" }), h("div"), h("div"), h("div")];
  root.append(story, card("Entries", tabs, h("div", { class: "tools" }, search("Filter by key", refresh)), entries), card("Recent refusals", refused));
  const [bucket, key] = [parameter("bucket") || "machines", parameter("key")];
  let listed; // what entries shows; a large bucket is not fetched again until that changes

  async function list() {
    const wanted = parameter("q");
    const version = () => [node.status.ledger.root, node.status.peers.filter((peer) => peer.live).length, parameter("q")].join();
    const asked = version();
    if (asked === listed) return;
    const [buckets, found] = await Promise.all([get("buckets"), get("entries", { bucket, contains: wanted, limit: limit + 1 })]);
    if (wanted !== parameter("q")) return; // a later call has the answer
    listed = asked;
    show(tabs, buckets.map((name) => h("a", { href: address("ledger", { bucket: name }), "aria-current": name === bucket && "page" }, plain(name))));
    show(entries, table(entryColumns, found.slice(0, limit), "No entries."), found.length > limit && note(`These are the first ${limit}. Filter to see others.`));
  }

  return async () => {
    // A browser drops these two from a path, however they are escaped.
    const askable = key && ![bucket, key].some((part) => part === "." || part === "..");
    const [refusals, told] = await Promise.all([get("refusals"), askable && keyStory(bucket, key), list()]);
    show(story, told);
    show(refused, refusalTable(key ? refusals.filter((r) => r.bucket === bucket && r.key === key) : refusals));
  };
}
