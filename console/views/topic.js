// One topic: its figures, ranges, groups, settings and segments.

import { linkWith, recordsLink } from "../core/address.js";
import { get, topicPath } from "../core/api.js";
import { useConsole } from "../core/context.js";
import { clock, number, size } from "../core/format.js";
import { useLive } from "../core/live.js";
import { Fragment, h, useCallback } from "../core/preact.js";
import { changeRange, changeSettings } from "../dialogs/topic.js";
import { GroupList } from "../ui/group-list.js";
import { liveView } from "../ui/live-view.js";
import { pageOf } from "../ui/paging.js";
import { actionButton, callout, card, explanation, facts, figure, pill, quiet, tile } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { a, div, p, strong } from "../ui/tags.js";
import { SegmentList } from "./topic-segments.js";

/** @import { Console } from "../core/context.js" */
/** @import { Live, Loader } from "../core/live.js" */
/** @import { Compaction, Range, Topic, TopicSummary } from "../core/types.js" */

const RANGES_A_PAGE = 16;

/** @param {{topic: string, summary: Live<TopicSummary | undefined>, query: Record<string, string>}} props */
export function TopicPage({ topic, summary, query }) {
  const context = useConsole();
  /** @type {Loader<Topic>} */
  const load = useCallback((signal) => get(topicPath(topic), {}, signal), [topic]);
  const live = useLive(load);
  const { data } = live;
  const edit = data && context.may.manage
    && actionButton("Change settings", () => context.showDialog(changeSettings(data)), { kind: "small" });

  return h(Fragment, {},
    liveView(summary, (figures) => figures && tiles(figures)),
    card({ title: "Ranges" }, liveView(live, (current) => rangeTable(current, query, context))),
    div({ class: "columns" },
      h(GroupList, { topic, query }),
      card({ title: "Settings", tools: edit }, liveView(live, settingsList))),
    h(SegmentList, { topic, query }));
}

/** @param {TopicSummary} summary */
function tiles({ records, bytes, ranges, partitioned, groups, complete }) {
  return [
    !complete && callout("warn", "The end of a range could not be learnt, so these figures are lower bounds."),
    div({ class: "tiles" },
      tile("Records", figure(records, complete)),
      tile("Size of one copy", figure(bytes, complete, size)),
      tile(partitioned ? "Partitions" : "Open ranges", number(ranges)),
      tile("Groups", number(groups))),
  ];
}

/** @param {Topic} topic @param {Record<string, string>} query @param {Console} context */
function rangeTable(topic, query, context) {
  const open = topic.ranges.filter((range) => range.state === "open");
  const closed = topic.ranges.filter((range) => range.state !== "open");
  const { rows, pager } = pageOf([...open, ...closed], query, "ranges", RANGES_A_PAGE);
  const table = dataTable(rows, (range) => range.id, [
    { title: "Range", kind: "wide", cell: (range) => nameCell(topic, range, context) },
    { title: "State", cell: (range) => stateCell(topic, range, context) },
    { title: "Start", kind: "number", cell: (range) => number(range.start_offset) },
    { title: "End", kind: "number", cell: (range) => figure(range.end_offset, range.complete) },
    { title: "Records", kind: "number", cell: (range) => figure(recordsIn(range), range.complete) },
    { title: "Actions", kind: "buttons", cell: (range) => buttons(topic, range, context) },
  ]);
  return [table, pager];
}

/** @param {Range} range */
function recordsIn(range) {
  return Math.max(0, range.end_offset - range.start_offset - range.removed);
}

/** @param {Topic} topic @param {Range} range @param {Console} context */
function blockage(topic, range, { status }) {
  return status.data?.cluster.blocked.find((trouble) => trouble.topic === topic.name && trouble.range === range.id);
}

/** @param {Topic} topic @param {Range} range @param {Console} context */
function nameCell(topic, range, context) {
  const blocked = blockage(topic, range, context);
  return [
    strong(`Range ${range.id}`),
    range.parents.length > 0 && quiet(` from ${range.parents.join(" and ")}`),
    blocked && p({ class: "trouble" }, explanation(blocked.reason)),
  ];
}

/** @param {Topic} topic @param {Range} range @param {Console} context */
function stateCell(topic, range, context) {
  if (blockage(topic, range, context)) return pill("bad", "blocked");
  if (!range.complete) return pill("warn", "end unknown");
  return pill(range.state === "open" ? "good" : "plain", range.state);
}

/** @param {Topic} topic @param {Range} range @param {Console} context */
function buttons({ name, settings }, { id, state }, { may, showDialog }) {
  const about = `range ${id}`;

  /** @param {"Seal" | "Split" | "Merge"} verb */
  function button(verb) {
    return actionButton(verb, () => showDialog(changeRange(name, id, verb)), { kind: "small", about });
  }

  const mayChange = may.manage && state === "open";
  return [
    mayChange && button("Seal"),
    mayChange && !settings.partitions && [button("Split"), button("Merge")],
    a({ href: recordsLink(name, { range: id }), "aria-label": `Browse ${about}` }, "Browse"),
    a({ href: linkWith({ range: id, after: null }), "aria-label": `Segments of ${about}` }, "Segments"),
  ];
}

/** @param {Topic} topic */
function settingsList({ settings, compaction }) {
  const compacting = `after ${settings.compact_after}; tombstones stay ${settings.tombstone_age}`;
  return [
    facts([
      ["Replicas", `${settings.replicas}, or one on each node if there are fewer`],
      ["Segments roll at", `${size(settings.segment_bytes)} or ${settings.segment_age}`],
      ["Retention by age", settings.retention_age ?? "no limit"],
      ["Retention by size", settings.retention_bytes === null ? "no limit" : size(settings.retention_bytes)],
      ["Compaction", settings.compact ? compacting : "off"],
    ]),
    compaction && p({ class: "footnote" }, compactionProgress(compaction)),
  ];
}

/** @param {Compaction} compaction */
function compactionProgress({ pending_bytes: pending, node, percent, last_finished: finished }) {
  if (node) return `${node} is compacting, and is ${percent ?? 0}% through its pass.`;
  const last = finished ? `The last pass ended at ${clock(finished)}.` : "No pass has ended yet.";
  return `${size(pending)} waits for compaction. ${last}`;
}
