// Making and revoking tokens.

import { pathStep, send } from "../core/api.js";
import { useConsole } from "../core/context.js";
import { h, useState } from "../core/preact.js";
import { Dialog, actionDialog } from "../ui/dialog.js";
import { choiceField, textField } from "../ui/fields.js";
import { actionButton, callout } from "../ui/parts.js";
import { div, footer, p, span } from "../ui/tags.js";

const ROLES = {
  read: "read: records and groups",
  write: "write: also produce",
  admin: "admin: also create, change and delete",
};

export function createToken() {
  return actionDialog({
    title: "New token",
    body: [
      textField("Name", { name: "token", required: true }),
      choiceField("Role", { name: "role", chosen: "read", choices: ROLES }),
      textField("Topic prefix", { name: "prefix" }, "Leave it empty for every topic, and for the cluster itself"),
    ],
    verb: "Create",
    async run({ token, role, prefix }) {
      const name = token.trim();
      const { body } = await send("POST", "/v1/tokens", { name, role, prefix: prefix.trim() });
      return { notice: `Created the token ${name}.`, next: h(IssuedToken, { name, secret: body.token }) };
    },
  });
}

/** @param {{name: string, secret: string}} props */
function IssuedToken({ name, secret }) {
  const { showDialog } = useConsole();
  const [copyResult, setCopyResult] = useState("");

  async function copy() {
    try {
      await navigator.clipboard.writeText(secret);
      setCopyResult("Copied.");
    } catch {
      // Only a page on HTTPS or on localhost may use the clipboard.
      setCopyResult("The browser refused. Copy it from the field.");
    }
  }

  const content = [
    div({ class: "stack" },
      p("Copy it now. The cluster keeps only its hash, and cannot show it again."),
      textField("Token", { value: secret, readOnly: true, onFocus: (event) => event.currentTarget.select() })),
    footer(
      span({ class: "quiet", role: "status" }, copyResult),
      actionButton("Copy", copy),
      actionButton("Done", () => showDialog(null), { kind: "primary" })),
  ];
  return h(Dialog, { title: `The token ${name}`, content });
}

/** @param {string} name @param {boolean} isOwn */
export function revokeToken(name, isOwn) {
  return actionDialog({
    title: `Revoke ${name}`,
    body: [
      p("Whatever uses this token is refused from now on. This cannot be undone."),
      isOwn && callout("warn", "You are signed in with it, and will be signed out."),
    ],
    verb: "Revoke",
    isDestructive: true,
    async run() {
      await send("DELETE", `/v1/tokens/${pathStep(name)}`);
      return { notice: `Revoked ${name}.` };
    },
  });
}
