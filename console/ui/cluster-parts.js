// What the overview, the nodes' page and the history share.

import { topicLink } from "../core/address.js";
import { clock, counted, number, sentence, size } from "../core/format.js";
import { hasQuorum } from "../core/health.js";
import { callout, card, empty, explanation, pill, quiet } from "./parts.js";
import { a, div, li, p, span, time, ul } from "./tags.js";

/** @import { Tone } from "../core/health.js" */
/** @import { Cluster, HistoryEvent, HistoryPage, NodeStatus, Trouble } from "../core/types.js" */

/** @type {Record<string, Tone | undefined>} */
const EVENT_TONES = { failover: "warn", repair: "good", loss: "bad" };

/** @param {NodeStatus} node @param {Cluster} cluster */
export function nodeState(node, cluster) {
  // A node that is cut off cannot tell whether the others are down.
  if (!node.alive) return pill("bad", hasQuorum(cluster) ? "down" : "unreachable");
  if (node.trouble.length > 0) return pill("warn", "in trouble");
  if (node.draining) return pill("warn", "draining");
  return pill("good", "up");
}

/** @param {NodeStatus} node */
export function nodeTroubles(node) {
  return node.trouble.map((trouble) => p({ class: "trouble" }, sentence(trouble)));
}

/** @param {NodeStatus} node */
export function diskUse({ used_bytes: used, free_bytes: free }) {
  if (used === null || free === null) return span({ class: "uncertain" }, "unknown");
  return span({ class: "disk" }, size(used), quiet(` · ${size(free)} free`));
}

/** The blocked ranges and the repairs, if there are any. @param {Cluster} cluster @param {number} limit For each. */
export function troubleCards({ blocked, repairs, under_replicated: lacking }, limit) {
  const repairCount = quiet(`${counted(lacking, "segment")} with too few copies`);
  return [
    blocked.length > 0 && card({ title: "Blocked ranges" }, troubleList(blocked, blocked.length, limit)),
    lacking > 0 && card({ title: "Repairs", tools: repairCount }, troubleList(repairs, lacking, limit)),
  ];
}

/** @param {Trouble[]} troubles @param {number} total @param {number} limit */
function troubleList(troubles, total, limit) {
  const shown = troubles.slice(0, limit);
  const items = shown.map(({ topic, range, segment, reason }) =>
    li({ key: segment },
      div(a({ href: topicLink(topic) }, topic), quiet(` range ${range}, segment ${segment}`)),
      div(explanation(reason))));
  const rest = total - shown.length;
  return ul({ class: "list" }, items, rest > 0 && li(quiet(`and ${number(rest)} more`)));
}

/** @param {HistoryPage} page */
export function eventList({ events, complete }) {
  const advice = "Failovers, repairs and operators' actions appear here.";
  const nothing = complete && empty("Nothing has happened yet", advice);
  return [
    !complete && callout("warn", "This node may be behind, so later events may be missing."),
    events.length > 0 ? ul({ class: "list events" }, events.map(eventItem)) : nothing,
  ];
}

/** @param {HistoryEvent} event */
function eventItem(event) {
  const isSpan = clock(event.last_time) !== clock(event.time);
  return li({ key: event.id },
    time({ class: "quiet", dateTime: event.time, title: event.time }, clock(event.time)),
    span(pill(EVENT_TONES[event.kind] ?? "plain", event.kind)),
    div(
      sentence(event.detail),
      isSpan && quiet(` Until ${clock(event.last_time)}.`),
      event.topic && [" ", a({ href: topicLink(event.topic), "aria-label": `Open ${event.topic}` }, "Open")]));
}
