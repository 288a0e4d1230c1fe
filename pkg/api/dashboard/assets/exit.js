// Chooses the member through which this host reaches the internet.

import { button, onButtons, openDialog } from "./dialog.js";
import { badge, card, code, h, note, show, table } from "./dom.js";
import { latency, nameOf } from "./format.js";
import { howToAct } from "./manage.js";
import { memberLink, memberName, memberWithID, node } from "./node.js";
import { paged, pageSize } from "./pages.js";
import { act, hasSession } from "./session.js";
import { written } from "./text.js";

const tones = { "in-use": "direct", unreachable: "rival" };
const isChosen = (offer) => offer.state in tones;

const columns = {
  Exit: (offer) => memberLink(offer.id),
  Latency: (offer) => latency(memberWithID(offer.id).latency_ms),
  State: (offer) => [badge(tones[offer.state] ?? "idle", offer.state), offer.why && note(offer.why)],
  Actions: (offer) => hasSession() && offer.state === "available" && button("Use", "use", offer.id, nameOf(memberWithID(offer.id))),
};

const use = (id) => ({
  title: ["Use ", memberName(memberWithID(id)), " as the exit?"], confirm: "Use this exit",
  content: [note("Its peer ID is ", code(id), "."),
    h("p", {}, "All of this host's traffic to the internet then goes through that member, which can read what is not encrypted.")],
  submit: () => act("choose-exit", id),
});

const stop = () => ({
  title: "Use no exit?", confirm: "Use no exit",
  content: h("p", {}, "This host then reaches the internet by its own connection."),
  submit: () => act("choose-exit", ""),
});

function describe(chosen, wanted) {
  if (chosen) return ["This host reaches the internet through ", memberLink(chosen.id), "."];
  if (wanted) return ["The exit is set to ", node.members.has(wanted) ? memberLink(wanted) : written(wanted), ", which offers none now."];
  return "This host reaches the internet by its own connection.";
}

export function exit(root, refresh) {
  const body = h("div", { class: "stack list" });
  root.append(card("Exit", body));
  onButtons(root, {
    use: (id) => openDialog({ ...use(id), closed: refresh }),
    stop: () => openDialog({ ...stop(), closed: refresh }),
  });

  return () => {
    const { exits = [], exit_node: wanted } = node.status.routes ?? {};
    const none = ["No member offers an exit. One does with ", code("sudo edgevpn set --advertise-exit"), "."];
    show(body,
      h("div", { class: "tools" }, h("p", {}, describe(exits.find(isChosen), wanted)), hasSession() && wanted && button("Use no exit", "stop")),
      paged("page", exits, pageSize, (rows) => table(columns, rows, none)),
      !hasSession() && howToAct("choose an exit"));
  };
}
