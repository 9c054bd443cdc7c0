// Calls to the public API. A 401 asks for the token, which is kept for this tab only.

import { ask, byId } from "./dom.js";

const SILENCE = 10_000; // Milliseconds after which a poll is taken to be lost.

let asking = null;

export const token = () => sessionStorage.getItem("token");

/** Whether a token was given. If not, a button stays with which to give one later. */
export function askForToken() {
  if (token()) byId("login").querySelector("h2").textContent = "That token was refused";
  return (asking ??= ask(byId("login")).then((given) => {
    if (given) sessionStorage.setItem("token", byId("token").value.trim());
    byId("token").value = "";
    byId("sign-in").hidden = given;
    asking = null;
    return given;
  }));
}

const failure = (message, status) => Object.assign(new Error(message), { status });

/** The reply's JSON, or with `as: "blob"` its content. A refusal is thrown with the service's message and `status`. */
export async function call(method, path, { body, as = "json", patience } = {}) {
  for (;;) {
    const sent = token();
    const headers = sent ? { Authorization: `Bearer ${sent}` } : {};
    const reply = await fetch(path, { method, body, headers, signal: patience && AbortSignal.timeout(patience) }).catch(() => {
      throw failure("The service cannot be reached.");
    });
    if (reply.ok) return reply.status === 204 ? null : reply[as]();
    if (reply.status !== 401) {
      const refusal = await reply.json().catch(() => null);
      throw failure(refusal?.detail ?? `The service answered ${reply.status}.`, reply.status);
    }
    const declined = method === "GET" && !byId("sign-in").hidden; // Only a click brings the dialog back.
    if (sent === token() && (declined || !(await askForToken()))) throw failure("The service needs its token.", 401);
  }
}

export const poll = (path) => call("GET", path, { patience: SILENCE });

/** A loop of `step(current)`, which gives the seconds to wait. Calling the result starts it anew, and `current()` then fails. */
export function loop(step) {
  let latest;
  return async () => {
    const mine = (latest = Symbol());
    const current = () => latest === mine;
    while (current()) {
      const seconds = await step(current);
      await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    }
  };
}
