// A managed network's members, for an admin to tag, rename and revoke.

import { button, field, onButtons, openDialog, words } from "./dialog.js";
import { badge, code, h, note } from "./dom.js";
import { byName, nameOf, time } from "./format.js";
import { listCard, nameAndKey } from "./list.js";
import { memberName, node } from "./node.js";
import { act, read } from "./session.js";
import { written } from "./text.js";

const isGone = (m) => m.standing === "revoked" || m.standing === "replaced";
const hasOwnTerms = (m) => m.standing === "member" && !m.device && !m.ephemeral;
const traits = (m) => [m.admin && "admin", m.device && "device", m.ephemeral && "ephemeral", m.until && `until ${time(m.until)}`].filter(Boolean);

const columns = {
  Member: nameAndKey,
  Tags: (m) => m.tags.join(", "),
  Person: (m) => m.user && written(m.user),
  Standing: (m) => [badge(m.standing === "member" ? "direct" : "idle", m.standing), " ", traits(m).join(", ")],
  Actions: (m) => !isGone(m) && h("div", { class: "buttons" },
    hasOwnTerms(m) && [button("Tag", "tag", m.id, nameOf(m)), button("Rename", "rename", m.id, nameOf(m))],
    m.id !== node.status.self.id && button("Revoke", "revoke", m.id, nameOf(m))),
};

// Members choose their own names, so each dialog shows the key that it acts on.
const identity = (m) => note("Its peer ID is ", code(m.id), ".", m.joined_as && [" It joined as ", written(m.joined_as), "."]);

function tag(m) {
  const fromPolicy = m.tags.filter((name) => !m.own_tags.includes(name));
  return {
    title: ["Tag ", memberName(m)], confirm: "Set the tags",
    content: [
      identity(m), field("Tags", "tags", { value: m.own_tags.join(" "), hint: "Spaces or commas separate them. An empty field takes them away." }),
      fromPolicy.length > 0 && note(`The policy also gives it ${fromPolicy.join(", ")}.`),
    ],
    submit: ({ tags }) => act("tag", { id: m.id, tags: words(tags) }),
  };
}

const rename = (m) => ({
  title: ["Rename ", memberName(m)], confirm: "Rename",
  content: [identity(m), field("New name", "name", { required: true, hint: "It changes in DNS too." })],
  submit: ({ name }) => act("rename", { id: m.id, name: name.trim() }),
});

const revoke = (m) => ({
  title: ["Revoke ", memberName(m), "?"], confirm: "Revoke for good", dangerous: true,
  content: [identity(m), h("p", {}, "Its connections are cut, and this key can never join again.",
    m.invite && !m.ephemeral && " The invite that it joined on is closed too.")],
  submit: () => act("revoke", { id: m.id }),
});

export function roster(root, refresh) {
  const [element, fill] = listCard({
    title: "Members", noun: "member", columns, refresh, membersOf: (m) => [m],
    textOf: (m) => [m.name, m.user, m.standing === "member" ? "" : m.standing, ...m.tags, ...traits(m)],
  });
  let all = [];
  const opener = (dialogFor) => (id) => openDialog({ ...dialogFor(all.find((m) => m.id === id)), closed: refresh });
  onButtons(root, { tag: opener(tag), rename: opener(rename), revoke: opener(revoke) });
  root.append(element);

  return async () => {
    all = (await read("members")).toSorted((a, b) => isGone(a) - isGone(b) || byName(a, b));
    fill(all);
  };
}
