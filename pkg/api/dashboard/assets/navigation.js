// Follows the page's own links, and on Back, Forward and a reload returns to
// the place that was left: the scroll position and the keyboard's focus.

import { amended, byID } from "./dom.js";

let visit; // names the history's present entry
let returningTo; // the place to restore once the view is drawn

// describe tells a control from the others in a way that outlasts the element.
function describe(control) {
  const row = control.closest("tr")?.dataset.key;
  return JSON.stringify([row, control.dataset.key ?? control.getAttribute("href") ?? control.ariaLabel]);
}

const controls = () => [...byID("view").querySelectorAll("a, button, input")];

function leave() {
  const focused = controls().find((control) => control === document.activeElement);
  const place = { scroll: scrollY, control: focused && describe(focused), top: focused?.getBoundingClientRect().top };
  sessionStorage.setItem(`place ${visit}`, JSON.stringify(returningTo ?? place));
}

function arrive() {
  visit = history.state?.visit ?? Math.random();
  history.replaceState({ ...history.state, visit }, "");
  returningTo = JSON.parse(sessionStorage.getItem(`place ${visit}`));
}

export function restorePlace() {
  if (!returningTo) return;
  const { scroll, control, top } = returningTo;
  returningTo = null;
  scrollTo(0, scroll);
  const focused = controls().find((other) => describe(other) === control);
  focused?.focus({ preventScroll: true });
  if (focused && top >= 0 && top < innerHeight) scrollBy(0, focused.getBoundingClientRect().top - top); // its row may have moved
}

function follow(link, open, update) {
  const { amend } = link.dataset;
  leave();
  history.pushState(null, "", amend ? amended(new URLSearchParams(amend)) : link.getAttribute("href"));
  arrive();
  getSelection().empty();
  if (amend) {
    update();
    return;
  }
  open();
  if (!link.closest("header")) byID("view").focus({ preventScroll: true });
  scrollTo(0, 0);
}

// onNavigation calls open for a new address, or only update after one of dom.js's choices.
export function onNavigation(open, update) {
  history.scrollRestoration = "manual";
  arrive();
  addEventListener("pagehide", leave);
  addEventListener("popstate", () => {
    leave();
    arrive();
    open();
  });
  addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="/app"]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (link.ariaDisabled !== "true") follow(link, open, update);
  });
  byID("skip").addEventListener("click", (event) => {
    event.preventDefault(); // it is no step in the history
    byID("view").focus();
  });
}
