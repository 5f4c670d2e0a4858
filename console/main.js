// The console's entry: it learns what the token may do, then shows the sign-in page or the shell.
//
// core/     requests, polling, addresses and the API's types
// ui/       the parts that pages share
// views/    one file a page
// dialogs/  every action that changes something
// records/  reading and decoding records

import { get } from "./core/api.js";
import { ignoreRepeatedInput } from "./core/input.js";
import { useLive } from "./core/live.js";
import { h, render, useEffect, useState } from "./core/preact.js";
import { currentSession, onSessionChange } from "./core/session.js";
import { liveView } from "./ui/live-view.js";
import { h1, main } from "./ui/tags.js";
import { Shell } from "./views/shell.js";
import { SignInPage } from "./views/sign-in.js";

/** @import { Access } from "./core/types.js" */

/** Everything that the console knows is state below this key, so a change of token forgets all of it. */
function App() {
  const [session, setSession] = useState(currentSession());
  useEffect(() => onSessionChange(() => setSession(currentSession())), []);
  return h(Gate, { key: session.id });
}

/** @param {AbortSignal} signal @returns {Promise<Access>} */
function loadAccess(signal) {
  return get("/v1/access", {}, signal);
}

function Gate() {
  const [isAnswered, setAnswered] = useState(false);
  const live = useLive(loadAccess, { isPaused: isAnswered });
  const needsToken = live.problem?.status === 401;
  const access = live.data;
  useEffect(() => setAnswered(access !== undefined || needsToken), [access, needsToken]);

  if (access) return h(Shell, { access });
  if (needsToken) return h(SignInPage, {});
  return main({ class: "gate" }, h1("Waxwing"), liveView(live, () => null));
}

ignoreRepeatedInput();
render(h(App, {}), /** @type {HTMLElement} */ (document.getElementById("console")));
