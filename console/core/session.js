// The token in use. It is kept for this tab only, and a change of it ends every request of the one before.

const STORAGE_KEY = "token";

/**
 * @typedef {object} Session
 * @property {number} id
 * @property {?string} token
 * @property {AbortController} requests Aborted when the session ends.
 * @property {string} message Why the session before this one ended, if the user did not ask for that.
 */

/** @type {Session} */
let session = { id: 0, token: sessionStorage.getItem(STORAGE_KEY), requests: new AbortController(), message: "" };
const changes = new EventTarget();

export function currentSession() {
  return session;
}

/** @param {() => void} listener @returns {() => void} Stops listening. */
export function onSessionChange(listener) {
  changes.addEventListener("change", listener);
  return () => changes.removeEventListener("change", listener);
}

/** @param {string} token */
export function signIn(token) {
  sessionStorage.setItem(STORAGE_KEY, token);
  replaceSession(token, "");
}

/** @param {string} message */
export function signOut(message) {
  sessionStorage.removeItem(STORAGE_KEY);
  replaceSession(null, message);
  // The address may name a topic, a key or a search of the user who is leaving.
  location.replace("#/");
}

/** @param {?string} token @param {string} message */
function replaceSession(token, message) {
  session.requests.abort();
  session = { id: session.id + 1, token, requests: new AbortController(), message };
  changes.dispatchEvent(new Event("change"));
}
