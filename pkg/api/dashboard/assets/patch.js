// Brings elements up to date without disturbing the user. An element with the
// attribute data-key stays the same element wherever it moves among its
// siblings, and one that has the focus or an end of the selection is never
// taken out of the page, which would lose those: the others move around it.

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

// inUse lists the nodes that have the focus or an end of the selection.
export function inUse() {
  const { type, anchorNode, focusNode } = getSelection();
  return type === "Range" ? [document.activeElement, anchorNode, focusNode] : [document.activeElement];
}

function patchNode(old, fresh, used) {
  if (old instanceof HTMLDetailsElement) fresh.open = old.open; // that is the user's choice
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: fresh.data });
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, [...fresh.childNodes], used);
  return old;
}

function patchChildren(parent, wanted, used) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const children = wanted.map((fresh) => {
    const old = spare.get(identity(fresh))?.shift();
    return old ? patchNode(old, fresh, used) : fresh;
  });
  for (const old of [...spare.values()].flat()) old.remove();

  let next = null;
  for (const child of children.toReversed()) {
    const inPlace = child.parentNode === parent && child.nextSibling === next;
    if (!inPlace && !used.some((node) => child.contains(node))) parent.insertBefore(child, next);
    next = child;
  }
}

// patch makes parent's children look like the nodes wanted. If what had the focus has gone, parent gets it.
export function patch(parent, wanted) {
  const used = inUse();
  const hadFocus = parent.contains(document.activeElement);
  patchChildren(parent, wanted, used);
  if (hadFocus && !parent.contains(document.activeElement)) {
    parent.tabIndex = -1;
    parent.focus({ preventScroll: true });
  }
}
