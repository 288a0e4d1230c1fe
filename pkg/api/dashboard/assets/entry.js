// One key of the ledger: who has written it, and what was refused.

import { copyable } from "./copy.js";
import { badge, card, h, link, note, show, table } from "./dom.js";
import { duration, time } from "./format.js";
import { get, memberLink, ownerLink } from "./node.js";
import { paged } from "./pages.js";
import { written } from "./text.js";
import { textOf, value } from "./value.js";

const refusalsPerPage = 15;

export const keyLink = ({ bucket, key }) => link("ledger", { bucket, key }, written(key));

export const moment = (text) => h("time", { datetime: text }, time(text));

const recordColumns = {
  Standing: (r) => badge(r.standing),
  Owner: (r) => ownerLink(r.owner),
  Lease: (r) => r.life && [h("div", {}, r.life), h("time", { class: "note" }, `heard ${duration(r.silent_seconds ?? 0)} ago`)],
  Value: (r) => r.value && (copyable(textOf(r.value), value(r.value)) || value(r.value)),
  Written: (r) => moment(r.updated_at),
};

const refusalColumns = {
  Entry: (r) => [written(r.bucket), " / ", keyLink(r)],
  Author: (r) => memberLink(r.author),
  Reason: (r) => [r.accepted && [badge("relay", "accepted under observe"), " "], written(r.detail)],
  When: (r) => moment(r.time),
};

export function refusalTable(refusals) {
  const keyOf = (r) => JSON.stringify([r.time, r.bucket, r.key]);
  const draw = (rows) => table(refusalColumns, rows, "Nothing was refused lately.", keyOf);
  return paged("refusals-page", refusals.toReversed(), refusalsPerPage, draw, keyOf);
}

export function entry(root, bucket, key) {
  const [records, refused] = [h("div", {}, note("Waiting for the node…")), h("div")];
  const title = [link("ledger", { bucket }, written(bucket)), " / ", copyable(key, written(key))];
  root.append(card(title, records), card("Recent refusals", refused));

  return async () => {
    const why = await get("why", { bucket, key });
    show(records,
      note(why.owned ? `Only its owner may write it. Expiry: ${why.expiry}.` : "Any member may write it."),
      table(recordColumns, why.records, "There is no such entry.", (r) => r.owner));
    show(refused, refusalTable(why.refusals));
  };
}
