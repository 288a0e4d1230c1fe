// The audit trail, newest first.

import { badge, h, note } from "./dom.js";
import { time } from "./format.js";
import { listCard, nameAndKey } from "./list.js";
import { read } from "./session.js";
import { written } from "./text.js";

const parties = (event) => [event.by, event.member].filter((party) => party?.id);

const columns = {
  Time: (e) => [h("time", {}, time(e.time)), e.seen && h("div", { class: "note" }, "seen ", h("time", {}, time(e.seen)))],
  By: (e) => nameAndKey(e.by),
  Action: (e) => [h("strong", {}, e.action), " ", e.void && badge("rival", "void")],
  Member: (e) => e.member && nameAndKey(e.member),
  Detail: (e) => e.detail && written(e.detail),
};

export function audit(root, refresh) {
  const [element, fill] = listCard({
    title: "Audit trail", noun: "event", columns, refresh, keyOf: (e) => `${e.statement} ${e.action}`,
    textOf: (e) => [e.action, e.detail, ...parties(e).map(({ name }) => name)], membersOf: parties,
  });
  element.append(note("Every signature has been checked. The time is the signer's word; beneath it is when this node first saw the event."));
  root.append(element);
  return async () => fill((await read("audit")).toReversed());
}
