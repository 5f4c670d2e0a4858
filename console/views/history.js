// What the cluster has noted: failovers, repairs, losses and operators' actions, newest first.

import { get } from "../core/api.js";
import { useLive } from "../core/live.js";
import { Fragment, h, useCallback } from "../core/preact.js";
import { PAGE_ROWS } from "../core/ranking.js";
import { eventList } from "../ui/cluster-parts.js";
import { liveView } from "../ui/live-view.js";
import { pageButton } from "../ui/paging.js";
import { card, empty, pageHeader, quiet } from "../ui/parts.js";
import { a, div } from "../ui/tags.js";

/** @import { Live, Loader } from "../core/live.js" */
/** @import { HistoryPage as Events } from "../core/types.js" */
/** @import { PageProps } from "./routes.js" */

/** @param {PageProps} props */
export function HistoryPage({ query: { before } }) {
  /** @type {Loader<Events>} */
  const load = useCallback((signal) => get("/v1/cluster/history", { before, limit: PAGE_ROWS }, signal), [before]);
  const live = useLive(load);
  const next = live.data?.next ?? null;

  const pager = div({ class: "pager" },
    pageButton("Newest", before ? { before: null } : null),
    pageButton("Older", next === null ? null : { before: next }));
  return h(Fragment, {},
    pageHeader({ title: "History", badges: quiet("The cluster keeps its last 1,000 events.") }),
    card({ title: "Events" }, historyView(live), pager));
}

/** @param {Live<Events>} live */
export function historyView(live) {
  if (live.problem?.code !== "upgrade_required") return liveView(live, eventList);
  const advice = ["Raise the format under ", a({ href: "#/nodes" }, "Nodes"), "."];
  return empty("A cluster of format 1 keeps no history", advice);
}
