// What surrounds every page: navigation, health, the token's name, dialogs and notices.

import { useAddress } from "../core/address.js";
import { get } from "../core/api.js";
import { ConsoleContext, rightsOf } from "../core/context.js";
import { span as timeSpan } from "../core/format.js";
import { hasQuorum, healthOf } from "../core/health.js";
import { useLive } from "../core/live.js";
import { Fragment, h, useEffect, useMemo, useRef, useState } from "../core/preact.js";
import { signOut } from "../core/session.js";
import { clusterLoader } from "../core/traffic.js";
import { useNotices } from "../ui/notices.js";
import { actionButton, callout, pill, quiet } from "../ui/parts.js";
import { a, div, header, img, main, nav, span, strong } from "../ui/tags.js";
import { route, sectionsFor } from "./routes.js";

/** @import { Address } from "../core/address.js" */
/** @import { ClusterView, Rights } from "../core/context.js" */
/** @import { Live, Loader } from "../core/live.js" */
/** @import { Access } from "../core/types.js" */
/** @import { Child } from "../ui/tags.js" */

/** @param {{access: Access}} props */
export function Shell({ access }) {
  const address = useAddress();
  const may = rightsOf(access);
  const status = useLive(useMemo(() => (may.seeCluster ? clusterLoader() : loadNothing), [may.seeCluster]));
  const { notify, noticeList } = useNotices();
  const { showDialog, openDialog } = useDialog(address);
  const { section, title, page } = route(address, may);

  const content = useRef(/** @type {?HTMLElement} */ (null));
  const shownPath = useRef(address.path);
  useEffect(() => {
    document.title = `${title} · Waxwing`;
    if (shownPath.current === address.path) return;
    // The link that had the focus may be gone with the last page.
    shownPath.current = address.path;
    content.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [address.path]);

  return h(ConsoleContext.Provider, { value: { access, may, status, showDialog, notify } },
    topBar(section, access, may, status),
    main({ ref: content, tabIndex: -1 },
      div({ role: "alert" }, outageWarning(status)),
      div({ key: address.path, class: "page" }, page)),
    openDialog,
    noticeList);
}

/** A token for some topics may not see the cluster, and only checks that the node answers. @type {Loader<any>} */
async function loadNothing(signal) {
  await get("/v1/access", {}, signal);
  return undefined;
}

/** The one open dialog, which belongs to the address at which it was opened. @param {Address} address */
function useDialog(address) {
  const [shown, setShown] = useState({ id: 0, address, dialog: /** @type {Child} */ (null) });

  /** @param {Child} dialog */
  function showDialog(dialog) {
    setShown(({ id }) => ({ id: id + 1, address, dialog }));
  }

  const openDialog = shown.address === address && h(Fragment, { key: shown.id }, shown.dialog);
  return { showDialog, openDialog };
}

/** @param {string} current @param {Access} access @param {Rights} may @param {Live<ClusterView>} status */
function topBar(current, access, may, status) {
  const links = sectionsFor(may).map(({ text, href }) => a({ href, "aria-current": text === current && "page" }, text));
  const { tone, label } = healthOf(status);
  const showsHealth = may.seeCluster || status.isStale;
  return header({ class: "top-bar" },
    a({ class: "brand", href: "#/" }, img({ src: "/console/icon.svg", alt: "", width: 22, height: 22 }), "Waxwing"),
    nav({ "aria-label": "Pages" }, links),
    div({ class: "actions" },
      showsHealth && span({ id: "health" }, pill(tone, label)),
      access.tokens_needed && identity(access)));
}

/** @param {Access} access */
function identity({ name, role, prefix }) {
  const rights = prefix ? `${role} on ${prefix}*` : role;
  return [
    quiet(name === null ? "admin token" : `${name} (${rights})`),
    actionButton("Sign out", () => signOut(""), { kind: "small" }),
  ];
}

/** @param {Live<ClusterView>} status */
function outageWarning(status) {
  const cluster = status.data?.cluster;
  const isCutOff = cluster !== undefined && !hasQuorum(cluster);
  if (!status.isStale && !isCutOff) return null;

  const others = (cluster?.nodes ?? []).filter((node) => node.http !== location.host);
  const links = others.map(({ name, http }) => {
    const href = `${location.protocol}//${http}/${location.hash}`;
    return [" ", a({ href }, name)];
  });
  // A screen reader would announce the whole warning again with each second.
  const age = span({ "aria-hidden": true }, ` The last was ${timeSpan(status.age)} ago.`);
  return callout("bad",
    status.isStale
      ? [strong("No recent answer from this node."), age]
      : [strong("This node has no leader."), " What it shows may be behind."],
    links.length > 0 && [" Try the console of another node:", links]);
}
