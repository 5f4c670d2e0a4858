// The cluster's tokens.

import { get } from "../core/api.js";
import { useConsole } from "../core/context.js";
import { useLive } from "../core/live.js";
import { Fragment, h } from "../core/preact.js";
import { createToken, revokeToken } from "../dialogs/token.js";
import { liveView } from "../ui/live-view.js";
import { FilterBox, pageOf } from "../ui/paging.js";
import { actionButton, callout, card, empty, pageHeader, pill, quiet } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { code, strong } from "../ui/tags.js";

/** @import { Console } from "../core/context.js" */
/** @import { Token } from "../core/types.js" */
/** @import { PageProps } from "./routes.js" */

/** The API gives every token at once, and they seldom change. */
const REFRESH_MILLIS = 10_000;

/** @param {AbortSignal} signal @returns {Promise<{tokens: Token[]}>} */
function loadTokens(signal) {
  return get("/v1/tokens", {}, signal);
}

/** @param {PageProps} props */
export function TokensPage({ query }) {
  const context = useConsole();
  const live = useLive(loadTokens, { everyMillis: REFRESH_MILLIS });
  const create = actionButton("New token", () => context.showDialog(createToken()), { kind: "primary" });
  const filter = h(FilterBox, { label: "Filter by name", value: query.contains ?? "" });

  return h(Fragment, {},
    pageHeader({ title: "Tokens", actions: create }),
    !context.access.tokens_needed && callout("warn",
      strong("This cluster asks for no token,"), " so whoever reaches it may do anything. Tokens take effect once its ",
      "nodes run with ", code("--admin-token-file"), "."),
    card({ title: "All tokens", tools: filter }, liveView(live, ({ tokens }) => tokenTable(tokens, query, context))));
}

/** @param {Token[]} tokens @param {Record<string, string>} query @param {Console} context */
function tokenTable(tokens, query, { access, showDialog }) {
  if (tokens.length === 0) return empty("No tokens yet", "Give each program its own, with only the rights it needs.");
  const wanted = (query.contains ?? "").toLowerCase();
  const matching = tokens.filter(({ name }) => name.toLowerCase().includes(wanted));
  if (matching.length === 0) return empty("No token matches");

  /** @param {Token} token */
  function revokeButton({ name }) {
    const open = () => showDialog(revokeToken(name, name === access.name));
    return actionButton("Revoke", open, { kind: "small", about: name });
  }

  const { rows, pager } = pageOf(matching, query, "skip");
  const table = dataTable(rows, (token) => token.name, [
    { title: "Token", kind: "wide", cell: ({ name }) => [strong(name), name === access.name && quiet(" (yours)")] },
    { title: "Role", cell: ({ role }) => pill("plain", role) },
    { title: "Covers", kind: "wide", cell: ({ prefix }) => (prefix ? code(`${prefix}*`) : "the whole cluster") },
    { title: "Actions", kind: "buttons", cell: revokeButton },
  ]);
  return [table, pager];
}
