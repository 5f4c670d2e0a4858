// The cluster at a glance: health, load, nodes, and what has just happened.

import { get } from "../core/api.js";
import { useConsole } from "../core/context.js";
import { counted, number, size } from "../core/format.js";
import { healthOf } from "../core/health.js";
import { useLive } from "../core/live.js";
import { Fragment, h } from "../core/preact.js";
import { appendLatency } from "../core/traffic.js";
import { diskUse, nodeState, nodeTroubles, troubleCards } from "../ui/cluster-parts.js";
import { liveView } from "../ui/live-view.js";
import { card, figure, pageHeader, quiet, tile } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { a, div, polygon, polyline, strong, svg } from "../ui/tags.js";
import { historyView } from "./history.js";

/** @import { ClusterView } from "../core/context.js" */
/** @import { Sample } from "../core/traffic.js" */
/** @import { Cluster, HistoryPage } from "../core/types.js" */

const EVENTS_SHOWN = 8;
const TROUBLES_SHOWN = 2;
/** A percentile needs more appends than one second may have. */
const LATENCY_SAMPLES = 10;
const CHART_HEIGHT = 30;
const LEAST_CHART_SAMPLES = 10;

/** @param {AbortSignal} signal @returns {Promise<HistoryPage>} */
function loadRecentEvents(signal) {
  return get("/v1/cluster/history", { limit: EVENTS_SHOWN }, signal);
}

export function OverviewPage() {
  const { status } = useConsole();
  const history = useLive(loadRecentEvents);
  const recent = card({ title: "What happened", tools: a({ href: "#/history" }, "All history") }, historyView(history));

  return h(Fragment, {},
    pageHeader({ title: "Overview", badges: quiet(healthOf(status).detail) }),
    liveView(status, loadTiles),
    div({ class: "columns" },
      liveView(status, ({ cluster }) => [nodesCard(cluster), troubleCards(cluster, TROUBLES_SHOWN)]),
      recent));
}

/** @param {ClusterView} view */
function loadTiles({ cluster, samples }) {
  return div({ class: "tiles" },
    rateTile("Records written", samples, "written_records", "written_bytes"),
    rateTile("Records read", samples, "read_records", "read_bytes"),
    latencyTile(samples),
    storedTile(cluster));
}

/**
 * @param {string} title @param {Sample[]} samples
 * @param {keyof Sample["rates"]} records @param {keyof Sample["rates"]} bytes
 */
function rateTile(title, samples, records, bytes) {
  const last = samples.at(-1);
  if (!last) return tile(title, "…", "measuring", chart([]));
  const rate = figure(Math.round(last.rates[records]), last.complete, (value) => `${number(value)}/s`);
  const note = last.complete ? `${size(last.rates[bytes])}/s` : "not every node reports";
  return tile(title, rate, note, chart(sinceAllReport(samples).map((sample) => sample.rates[records])));
}

/** A line cannot show that a value is only a lower bound, so it leaves those out. @param {Sample[]} samples */
function sinceAllReport(samples) {
  return samples.slice(samples.findLastIndex((sample) => !sample.complete) + 1);
}

/** @param {Sample[]} samples */
function latencyTile(samples) {
  const title = "Append p99";
  const line = chart(sinceAllReport(samples).map((sample) => appendLatency([sample], 0.99)?.micros ?? 0));
  const last = samples.at(-1);
  if (!last) return tile(title, "…", "measuring", line);
  const latency = appendLatency(samples.slice(-LATENCY_SAMPLES), 0.99);
  const scope = last.complete ? "in the last seconds" : "on the nodes that report";
  if (!latency) return tile(title, "–", `no appends ${scope}`, line);
  return tile(title, `${latency.isOver ? ">" : "≤"} ${latency.micros / 1000} ms`, scope, line);
}

/** @param {Cluster} cluster */
function storedTile({ nodes }) {
  const complete = nodes.every((node) => node.used_bytes !== null);
  const bytes = nodes.reduce((sum, node) => sum + (node.used_bytes ?? 0), 0);
  const copies = nodes.reduce((sum, node) => sum + node.copies, 0);
  return tile("Stored", figure(bytes, complete, size), `in ${counted(copies, "copy", "copies")} of segments`);
}

/** A line of up to the last minute, with the newest value at the right. @param {number[]} values */
function chart(values) {
  const peak = Math.max(1, ...values);
  const width = Math.max(values.length - 1, LEAST_CHART_SAMPLES);
  const left = width - (values.length - 1);
  const points = values.map((value, index) => `${left + index},${CHART_HEIGHT * (1 - value / peak)}`).join(" ");
  const viewBox = `0 -1 ${width} ${CHART_HEIGHT + 2}`;
  return svg({ class: "chart", viewBox, preserveAspectRatio: "none", "aria-hidden": true },
    polygon({ points: `${left},${CHART_HEIGHT} ${points} ${width},${CHART_HEIGHT}` }),
    polyline({ points }));
}

/** @param {Cluster} cluster */
function nodesCard(cluster) {
  return card({ title: "Nodes", tools: a({ href: "#/nodes" }, "Details") },
    dataTable(cluster.nodes, (node) => node.name, [
      {
        title: "Node",
        kind: "wide",
        cell: (node) => [strong(node.name), node.name === cluster.leader && quiet(" leader"), nodeTroubles(node)],
      },
      { title: "State", cell: (node) => nodeState(node, cluster) },
      { title: "Primaries", kind: "number", cell: (node) => node.primaries ?? "unknown" },
      { title: "Disk", cell: diskUse },
    ]));
}
