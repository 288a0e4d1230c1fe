// The form that asks for the API's token. The token is kept until the tab is closed.

import { byID } from "./dom.js";

// askForToken puts the form in the view's place or takes it away, and the focus goes along.
export function askForToken(needed) {
  const form = byID("login");
  const changes = form.hidden === needed;
  form.hidden = !needed;
  byID("view").hidden = needed;
  if (changes) byID(needed ? "bearer" : "view").focus({ preventScroll: true });
  if (!needed) form.reset();
}

export function onToken(given) {
  byID("login").addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem("bearer", byID("bearer").value.trim());
    byID("bearer").select(); // if it is wrong, typing replaces it
    given();
  });
}
