// Makes invites, lists them and withdraws them.

import { button, checkbox, field, onButtons, openDialog, words } from "./dialog.js";
import { badge, code, h } from "./dom.js";
import { clip, time } from "./format.js";
import { listCard } from "./list.js";
import { act, read } from "./session.js";
import { written } from "./text.js";

const columns = {
  Invite: (i) => code(i.id),
  State: (i) => [badge(i.state === "open" ? "direct" : "idle", i.state), i.ephemeral && " ephemeral"],
  Tags: (i) => [...i.tags, i.user && `user:${i.user}`].filter(Boolean).join(", "),
  Expires: (i) => h("time", {}, time(i.expires)),
  Uses: (i) => [`${Math.max(i.taken, i.used_by.length)} of ${i.uses}`, h("div", { class: "note" }, written(clip(i.used_by.join(", "), 60)))],
  Actions: (i) => ["open", "contested"].includes(i.state) && button("Withdraw", "withdraw", i.id, `invite ${i.id}`),
};

const invite = () => ({
  title: "Invite a member", confirm: "Make the invite", file: () => "invite.txt",
  content: [
    field("Tags", "tags", { hint: "The policy's rules can name them. Spaces or commas separate them." }),
    field("The invite expires after", "expires", { value: "1d", required: true, hint: "Such as 30m, 12h or 7d." }),
    field("Members that can join on it", "uses", { type: "number", value: 1, min: 1, required: true }),
    h("details", {}, h("summary", {}, "More options"),
      field("Person", "user", { hint: "The email address of the person whose device it is." }),
      field("The membership ends", "until", { hint: "Such as 30d, friday or 2027-03-05." }),
      checkbox("Ephemeral: it vanishes soon after it goes off line", "ephemeral"),
      checkbox("Guest: it learns only of the members that rules connect it with", "guest")),
  ],
  submit: (form) => act("invite", { ...form, tags: words(form.tags), ephemeral: "ephemeral" in form, guest: "guest" in form }),
});

const withdraw = (id) => ({
  title: `Withdraw invite ${id}?`, confirm: "Withdraw", dangerous: true,
  content: h("p", {}, "Nobody else can join on it. Those who have joined stay."),
  submit: () => act("withdraw", id),
});

export function invites(root, refresh) {
  const [element, fill] = listCard({
    title: "Invites", noun: "invite", tools: button("Invite a member", "invite"), columns, refresh,
    textOf: (i) => [i.id, i.state, i.user, ...i.tags, ...i.used_by],
  });
  onButtons(root, {
    invite: () => openDialog({ ...invite(), closed: refresh }),
    withdraw: (id) => openDialog({ ...withdraw(id), closed: refresh }),
  });
  root.append(element);
  return async () => fill((await read("invites")).toReversed());
}
