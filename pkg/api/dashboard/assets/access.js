// Who may reach what: the rules in force, for everybody or for a sender and a destination.

import { amended, card, code, h, note, parameter, show, table } from "./dom.js";
import { byName, count, nameOf, shortID, time } from "./format.js";
import { get, memberLink, memberName, node } from "./node.js";
import { paged, pageSize } from "./pages.js";
import { written } from "./text.js";

const joined = (items) => items.map((item, i) => [i > 0 && ", ", item]);

// The Members view lacks those that have long been off line.
const named = (member) => (node.members.has(member.id) ? memberLink(member.id) : memberName(member));

function columnsFor(members) {
  const withID = new Map(members.map((member) => [member.id, member]));
  function side({ words, members: first, count: total }) {
    const more = total - first.length;
    return [
      h("div", {}, joined(words.map((word) => code(word)))),
      h("div", {}, joined(first.map((id) => named(withID.get(id) ?? { id, name: "" }))), more > 0 && ` and ${count(more, "other")}`),
    ];
  }
  return {
    From: (rule) => side(rule.from),
    To: (rule) => side(rule.to),
    What: (rule) => written(rule.what.join(", ")),
    Rule: (rule) => [rule.line && `line ${rule.line}`, rule.expires && h("div", { class: "note" }, `until ${time(rule.expires)}`)],
  };
}

// picker is a choice of one member, which it keeps in the address as the parameter name.
function picker(label, name, changed) {
  const select = h("select", {
    onchange() {
      history.replaceState(history.state, "", amended({ [name]: select.value, page: "" }));
      changed();
    },
  });
  const option = (id, text) => h("option", { value: id, "data-key": id }, text);
  function offer(members) {
    const chosen = parameter(name);
    show(select, option("", "Any member"),
      members.map((m) => option(m.id, `${nameOf(m)} ${shortID(m.id)}`)),
      chosen && !members.some(({ id }) => id === chosen) && option(chosen, `${shortID(chosen)}, which is no member`));
    if (select.value !== chosen) select.value = chosen;
  }
  return [h("label", {}, label, select), offer];
}

export function access(root, refresh) {
  const [[from, offerSenders], [to, offerDestinations]] = [picker("From", "from", refresh), picker("To", "to", refresh)];
  const [network, local] = [h("div", { class: "list" }), h("div", { class: "list" })];
  root.append(card("Who may reach what", h("div", { class: "pickers" }, from, to), network), local);

  return async () => {
    const answer = await get("access", { from: parameter("from"), to: parameter("to") });
    const [members, columns] = [answer.members.sort(byName), columnsFor(answer.members)];
    const list = (page, rules, whenEmpty) => paged(page, rules, pageSize, (rows) => table(columns, rows, whenEmpty, (rule) => rule.line));
    offerSenders(members);
    offerDestinations(members);
    show(network, answer.unrestricted
      ? note("The network has no rules, so every member may reach every other.")
      : [list("page", answer.rules, "No rule allows anything."), note("What no rule allows is denied. A member's own rules may deny more.")]);
    show(local, answer.restricted_locally && card("This node's own rules",
      note("What is sent to this node must pass one of these too."), list("localpage", answer.local, "None of them allows anything.")));
  };
}
