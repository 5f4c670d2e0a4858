// Asks for a token.

import { asProblem, checkToken } from "../core/api.js";
import { sentence } from "../core/format.js";
import { useEffect, useRef, useState } from "../core/preact.js";
import { currentSession, signIn } from "../core/session.js";
import { fieldsOf, textField } from "../ui/fields.js";
import { callout } from "../ui/parts.js";
import { button, div, form, h1, img, main, p } from "../ui/tags.js";

export function SignInPage() {
  const [failure, setFailure] = useState(currentSession().message);
  const [isWaiting, setWaiting] = useState(false);
  const box = useRef(/** @type {?HTMLInputElement} */ (null));
  useEffect(() => {
    document.title = "Sign in · Waxwing";
    box.current?.focus();
  }, []);

  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  async function onSubmit(event) {
    event.preventDefault();
    if (isWaiting) return;
    const token = fieldsOf(event.currentTarget).token.trim();
    setWaiting(true);
    try {
      await checkToken(token);
      signIn(token);
    } catch (error) {
      const problem = asProblem(error);
      setFailure(problem.status === 401 ? "The cluster does not know this token." : sentence(problem.message));
      setWaiting(false);
    }
  }

  return main({ class: "gate" },
    form({ class: "card stack", onSubmit },
      img({ src: "/console/icon.svg", alt: "", width: 36, height: 36 }),
      h1("Sign in to Waxwing"),
      p({ class: "quiet" }, "This cluster needs a token. It is kept in this tab only, until you sign out or close it."),
      textField("Token", { ref: box, name: "token", type: "password", required: true }),
      failure && div({ role: "alert" }, callout("bad", failure)),
      button({ class: "primary", "aria-disabled": isWaiting }, isWaiting ? "Signing in…" : "Sign in")));
}
