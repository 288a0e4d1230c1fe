// Browses the ledger: the entries of one bucket or of all, and recent refusals.

import { copyable } from "./copy.js";
import { card, choice, h, note, parameter, search, show, table } from "./dom.js";
import { entry, keyLink, moment, refusalTable } from "./entry.js";
import { count, number } from "./format.js";
import { get, node, ownerLink } from "./node.js";
import { pageNumber, pageSize, rowInUse, withPagers } from "./pages.js";
import { written } from "./text.js";
import { gist } from "./value.js";

const keyOf = ({ bucket, key }) => JSON.stringify([bucket, key]);

const bucketColumn = { Bucket: (e) => written(e.bucket) };

const columns = {
  Key: (e) => copyable(e.key, keyLink(e)),
  Value: (e) => gist(e.value),
  Owner: (e) => ownerLink(e.owner, e.live),
  Written: (e) => moment(e.updated_at),
};

const askedFor = () => ({
  bucket: parameter("bucket"),
  contains: parameter("q"),
  order: parameter("order") === "newest" ? "newest" : "key",
  page: pageNumber("page"),
});

const sum = (buckets) => buckets.reduce((total, { matches }) => total + matches, 0);

// find looks in the other buckets if the filter matches only there.
async function find(query) {
  const found = await get("entries/page", query);
  if (found.total > 0 || !query.contains || sum(found.buckets) === 0) return found;
  return { ...await get("entries/page", { ...query, bucket: "" }), elsewhere: true };
}

// stillInUse returns the entries in use that writes have pushed off the page, unless they were deleted.
async function stillInUse(before, now) {
  const [used, listed] = [rowInUse(), new Set(now.map(keyOf))];
  const pushedOff = before.filter((e) => used(keyOf(e)) && !listed.has(keyOf(e)));
  const current = await Promise.all(pushedOff.map(async ({ bucket, key, live }) => {
    const [holder] = (await get("why", { bucket, key })).records;
    return holder && !holder.deleted ? [{ ...holder, live }] : [];
  }));
  return current.flat();
}

const chip = (changes, current, ...content) => choice({ ...changes, page: "" }, { "aria-current": current && "true" }, content);

function bucketChips(buckets, chosen) {
  const bucketChip = (bucket, name, matches) => chip({ bucket }, bucket === chosen, name, " ", h("small", {}, number(matches)));
  const worthShowing = buckets.filter(({ name, matches }) => matches > 0 || name === chosen);
  return [bucketChip("", "All", sum(buckets)), worthShowing.map(({ name, matches }) => bucketChip(name, written(name), matches))];
}

const orderChips = (order) => [
  chip({ order: "" }, order === "key", "By key"),
  chip({ order: "newest" }, order === "newest", "Newest first"),
];

function entryTable({ bucket, contains }, { entries, page, total, elsewhere }) {
  const shown = bucket && !elsewhere ? columns : { ...bucketColumn, ...columns };
  return [
    elsewhere && note("No key in ", written(bucket), " matches. These are in other buckets."),
    withPagers("page", { page, total, size: pageSize }, table(shown, entries, contains ? "No key matches." : "No entries.", keyOf)),
  ];
}

export function ledger(root, refresh) {
  if (parameter("key")) return entry(root, parameter("bucket") || "machines", parameter("key"));

  const chips = (label) => h("nav", { class: "chips", "aria-label": label });
  const [buckets, orders, refused] = [chips("Buckets"), chips("Order"), h("div")];
  const summary = h("p", { class: "note", role: "status" });
  const list = h("div", { class: "entries" }, note("Waiting for the node…"));
  const tools = h("div", { class: "tools" }, search("Filter by key", refresh), orders, summary);
  root.append(card("Entries", tools, buckets, list), card("Recent refusals", refused));

  let found = { entries: [] };
  let version; // of found: a large ledger is not searched again until something has changed

  async function updateEntries() {
    const query = askedFor();
    const latest = JSON.stringify([query, node.status.ledger.root, node.status.peers.filter((peer) => peer.live).length]);
    if (latest !== version) {
      const fresh = await find(query);
      fresh.entries.push(...await stillInUse(found.entries, fresh.entries));
      [found, version] = [fresh, latest];
    }
    show(buckets, bucketChips(found.buckets, query.bucket));
    show(orders, orderChips(query.order));
    show(summary, count(found.total, "entry", "entries"));
    show(list, entryTable(query, found));
  }

  return async () => {
    const [refusals] = await Promise.all([get("refusals"), updateEntries()]);
    show(refused, refusalTable(refusals));
  };
}
