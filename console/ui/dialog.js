// Native dialogs, and the one way in which the console runs an action.
//
// A dialog is given its subject when it opens, and closes when the address changes. So an action always goes to the
// thing that its title names, whatever the page behind it has come to show.

import { asProblem, invalid } from "../core/api.js";
import { useConsole } from "../core/context.js";
import { sentence } from "../core/format.js";
import { refreshNow } from "../core/live.js";
import { h, useId, useLayoutEffect, useRef, useState } from "../core/preact.js";
import { fieldsOf, textField } from "./fields.js";
import { actionButton, callout } from "./parts.js";
import { button, dialog, div, footer, form, h2, span } from "./tags.js";

/** @import { Problem } from "../core/api.js" */
/** @import { Fields } from "./fields.js" */
/** @import { Child } from "./tags.js" */

/** @param {{title: string, isWide?: boolean, content: Child}} props */
export function Dialog({ title, isWide, content }) {
  const { showDialog } = useConsole();
  const element = useRef(/** @type {?HTMLDialogElement} */ (null));
  const titleId = useId();

  useLayoutEffect(() => {
    const opened = element.current;
    const onClose = () => showDialog(null);
    opened?.addEventListener("close", onClose);
    opened?.showModal();
    return () => {
      opened?.removeEventListener("close", onClose);
      // Closing gives the focus back to the button that opened it.
      opened?.close();
    };
  }, []);

  return dialog({ ref: element, class: isWide ? "wide" : undefined, "aria-labelledby": titleId },
    h2({ id: titleId }, title),
    content);
}

/**
 * What follows an action that succeeded.
 * @typedef {object} Success
 * @property {string} [notice]
 * @property {string} [goTo] An address.
 * @property {Child} [next] A dialog to show in this one's place.
 */

/**
 * @typedef {object} Action
 * @property {string} title Names the action and its subject.
 * @property {Child} body
 * @property {string} verb The button's text.
 * @property {(fields: Fields) => Promise<Success>} run
 * @property {boolean} [isDestructive]
 * @property {boolean} [changesNothing] Its failure leaves no doubt about what happened.
 * @property {string} [nameToType] The user must type this to confirm.
 */

/** @param {Action} action */
export function actionDialog(action) {
  return h(ActionDialog, action);
}

/** @param {Action} action */
function ActionDialog(action) {
  const { showDialog } = useConsole();
  const { submit, isWaiting, failure } = useAction(action);
  const { title, body, verb, isDestructive, nameToType } = action;

  const content = form({ onSubmit: submit },
    div({ class: "stack" },
      body,
      nameToType && textField(`Type ${nameToType} to confirm`, { name: "confirmation", required: true })),
    div({ role: "alert" }, failure && callout("bad", failure)),
    footer(
      span({ class: "quiet", role: "status" }, isWaiting && "Waiting for the cluster…"),
      actionButton(isWaiting ? "Close" : "Cancel", () => showDialog(null)),
      button({ class: isDestructive ? "danger filled" : "primary", "aria-disabled": isWaiting }, verb)));
  return h(Dialog, { title, content });
}

/** @param {Action} action */
function useAction(action) {
  const { showDialog, notify } = useConsole();
  const [isWaiting, setWaiting] = useState(false);
  const [failure, setFailure] = useState("");
  // State changes only at the next render, which a second submit can come before.
  const hasBegun = useRef(false);
  const isOpen = useRef(true);
  useLayoutEffect(() => () => {
    isOpen.current = false;
  }, []);

  /** @param {Success} success */
  function succeed({ notice, goTo, next }) {
    if (notice) notify({ tone: "good", text: notice });
    if (!isOpen.current) return;
    showDialog(next ?? null);
    if (goTo) location.assign(goTo);
  }

  /** @param {Problem} problem */
  function fail(problem) {
    const text = describeFailure(problem, action);
    if (!isOpen.current) notify({ tone: "bad", text: `${action.title}: ${text}` });
    setFailure(text);
    setWaiting(false);
    hasBegun.current = false;
  }

  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  async function submit(event) {
    event.preventDefault();
    if (hasBegun.current) return;
    hasBegun.current = true;
    setWaiting(true);
    setFailure("");
    const fields = fieldsOf(event.currentTarget);
    try {
      if (action.nameToType && fields.confirmation !== action.nameToType) throw invalid("the name does not match");
      succeed(await action.run(fields));
    } catch (error) {
      fail(asProblem(error));
    }
    refreshNow();
  }

  return { submit, isWaiting, failure };
}

/** @param {Problem} problem @param {Action} action */
function describeFailure(problem, { changesNothing }) {
  const cause = sentence(problem.message);
  if (problem.outcome === "none") return `${cause} Nothing was stored.`;
  const mayHaveHappened = problem.outcome === "unknown" || (problem.isTransient && !changesNothing);
  if (!mayHaveHappened) return cause;
  return `${cause} The outcome is unknown: this may still take effect, so check before you try again.`;
}
