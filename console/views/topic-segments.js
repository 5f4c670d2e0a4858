// A topic's segments, newest first, a page at a time.

import { linkWith } from "../core/address.js";
import { get, topicPath } from "../core/api.js";
import { useConsole } from "../core/context.js";
import { counted, number, size } from "../core/format.js";
import { useLive } from "../core/live.js";
import { useCallback, useEffect, useRef } from "../core/preact.js";
import { liveView } from "../ui/live-view.js";
import { pageButton } from "../ui/paging.js";
import { card, empty, figure, pill, quiet } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { a, div, span, strong } from "../ui/tags.js";

/** @import { Loader } from "../core/live.js" */
/** @import { Cluster, Segment, SegmentPage } from "../core/types.js" */

const SEGMENTS_A_PAGE = 20;

/** @param {{topic: string, query: Record<string, string>}} props */
export function SegmentList({ topic, query: { range, after } }) {
  const cluster = useConsole().status.data?.cluster;
  /** @type {Loader<SegmentPage>} */
  const load = useCallback(
    (signal) => get(`${topicPath(topic)}/segments`, { order: "newest", limit: SEGMENTS_A_PAGE, range, after }, signal),
    [topic, range, after],
  );
  const live = useLive(load);
  const next = live.data?.next ?? null;

  const pager = useRef(/** @type {?HTMLDivElement} */ (null));
  useEffect(() => {
    if (range) pager.current?.scrollIntoView({ block: "center" });
  }, [range]);

  const tools = range && a({ href: linkWith({ range: null, after: null }) }, "Show every range");
  return card({ title: range ? `Segments of range ${range}` : "Segments", tools },
    liveView(live, ({ segments }) => (segments.length > 0 ? segmentTable(segments, cluster) : empty("No segments"))),
    div({ class: "pager", ref: pager },
      quiet(live.data && extent(live.data, Boolean(after))),
      pageButton("Newest", after ? { after: null } : null),
      pageButton("Older", next === null ? null : { after: next })));
}

/** @param {SegmentPage} page @param {boolean} isOlder */
function extent({ segments, total }, isOlder) {
  const all = counted(total, "segment");
  if (segments.length === total) return all;
  return isOlder ? `${segments.length} older ones of ${all}` : `The newest ${segments.length} of ${all}`;
}

/** @param {Segment[]} segments @param {Cluster | undefined} cluster */
function segmentTable(segments, cluster) {
  return dataTable(segments, (segment) => segment.id, [
    { title: "Segment", cell: ({ id }) => strong(`Segment ${id}`) },
    { title: "Range", cell: ({ range }) => range },
    { title: "State", cell: (segment) => stateOf(segment, cluster) },
    { title: "Copies", cell: (segment) => segment.replicas.map((name) => copyOn(name, segment, cluster)) },
    { title: "Start", kind: "number", cell: (segment) => number(segment.base_offset) },
    { title: "End", kind: "number", cell: (segment) => figure(segment.end_offset, segment.complete) },
    { title: "Size", kind: "number", cell: (segment) => figure(segment.bytes, segment.complete, size) },
  ]);
}

/** @param {Segment} segment @param {Cluster | undefined} cluster */
function stateOf({ id, state, lost, complete }, cluster) {
  if (lost) return pill("bad", "lost");
  if (cluster?.blocked.some((trouble) => trouble.segment === id)) return pill("bad", "blocked");
  if (state === "sealed") return pill("plain", state);
  return pill(state === "active" && complete ? "good" : "warn", state);
}

/** @param {string} name @param {Segment} segment @param {Cluster | undefined} cluster */
function copyOn(name, { primary, state }, cluster) {
  const isDown = cluster?.nodes.some((node) => node.name === name && !node.alive);
  if (isDown) return span({ class: "copy bad" }, `${name} down`);
  if (name === primary && state !== "sealed") return span({ class: "copy leading" }, `${name} primary`);
  return span({ class: "copy" }, name);
}
