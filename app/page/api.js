// Calls to the public API. A 401 asks for the token, which is kept for this tab only.

import { byId } from "./dom.js";

let asking = null;

export const token = () => sessionStorage.getItem("token");

function askForToken() {
  const dialog = byId("login");
  asking ??= new Promise((resolve) => {
    dialog.oncancel = (event) => event.preventDefault();
    dialog.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("token", byId("token").value.trim());
      byId("token").value = "";
      dialog.close();
      asking = null;
      resolve();
    };
    if (token()) dialog.querySelector("h2").textContent = "That token was refused";
    dialog.showModal();
  });
  return asking;
}

/** The reply's JSON. A refusal is thrown as an Error with the service's message. */
export async function call(method, path, body) {
  for (;;) {
    const sent = token();
    const headers = sent ? { Authorization: `Bearer ${sent}` } : {};
    const reply = await fetch(path, { method, body, headers }).catch(() => {
      throw new Error("The service cannot be reached.");
    });
    if (reply.status === 401) {
      if (sent === token()) await askForToken();
      continue;
    }
    const value = await reply.json().catch(() => null);
    if (!reply.ok) throw new Error(value?.detail ?? `The service answered ${reply.status}.`);
    return value;
  }
}
