// Adds phones and other WireGuard clients, with this node as their gateway, and removes them.

import { button, checkbox, field, onButtons, openDialog } from "./dialog.js";
import { code, h, note } from "./dom.js";
import { listCard } from "./list.js";
import { get, memberLink, node } from "./node.js";
import { act } from "./session.js";
import { written } from "./text.js";

const isOwn = (device) => device.gateway === node.status.self.id;

function stateOf(device) {
  if (!isOwn(device)) return device.live ? "gateway live" : "gateway offline";
  return device.problem ?? (device.live ? "connected" : "not connected");
}

const columns = {
  Device: (d) => h("strong", {}, written(d.name)),
  Address: (d) => code(d.addresses[0]),
  Gateway: (d) => memberLink(d.gateway),
  Tags: (d) => d.tags.join(", "),
  State: stateOf,
  Actions: (d) => isOwn(d) && button("Remove", "remove", d.name, d.name),
};

function add() {
  let name;
  return {
    title: "Add a device", confirm: "Add the device", file: () => `${name}.conf`,
    content: [
      note("Scan the code that follows with the WireGuard app. This node becomes the device's gateway, and can read its traffic."),
      field("Name", "name", { required: true }),
      field("Where it calls this node", "endpoint", { hint: "HOST or HOST:PORT. If empty, this node's public address." }),
      checkbox("Send all its traffic through an exit", "exit"),
    ],
    submit(form) {
      name = form.name.trim();
      return act("add-device", { ...form, name, exit: "exit" in form });
    },
  };
}

const remove = (name) => ({
  title: `Remove ${name}?`, confirm: "Remove", dangerous: true,
  content: h("p", {}, "Its configuration stops working."),
  submit: () => act("remove-device", name),
});

export function devices(root, refresh) {
  const [element, fill] = listCard({
    title: "Devices", noun: "device", tools: button("Add a device", "add"), columns, refresh,
    textOf: (d) => [d.name, stateOf(d), ...d.addresses, ...d.tags],
  });
  onButtons(root, {
    add: () => openDialog({ ...add(), closed: refresh }),
    remove: (name) => openDialog({ ...remove(name), closed: refresh }),
  });
  root.append(element);
  return async () => fill(await get("devices"));
}
