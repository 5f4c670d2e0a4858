// The nodes, with their disks and troubles, and the operations on them.

import { useConsole } from "../core/context.js";
import { counted, number, size } from "../core/format.js";
import { hasQuorum } from "../core/health.js";
import { Fragment, h } from "../core/preact.js";
import * as dialogs from "../dialogs/cluster.js";
import { diskUse, nodeState, nodeTroubles, troubleCards } from "../ui/cluster-parts.js";
import { liveView } from "../ui/live-view.js";
import { actionButton, callout, card, facts, pageHeader, quiet } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { code, div, p, strong } from "../ui/tags.js";

/** @import { Console } from "../core/context.js" */
/** @import { Cluster, NodeStatus } from "../core/types.js" */
/** @import { Column } from "../ui/table.js" */

const TROUBLES_SHOWN = 50;

export function NodesPage() {
  const context = useConsole();
  const { may, status, showDialog } = context;
  const isRebalancing = status.data?.cluster.rebalancing;
  const rebalance = isRebalancing
    ? actionButton("Cancel rebalance", () => showDialog(dialogs.cancelRebalance()))
    : actionButton("Rebalance", () => showDialog(dialogs.rebalance()));

  return h(Fragment, {},
    pageHeader({ title: "Nodes", actions: may.operate && rebalance }),
    liveView(status, ({ cluster }) => [
      cluster.rebalancing && rebalanceProgress(cluster),
      formatOffer(cluster, context),
      card({ title: "Members" }, dataTable(cluster.nodes, (node) => node.name, columns(cluster, context))),
      troubleCards(cluster, TROUBLES_SHOWN),
      clusterCard(cluster),
    ]));
}

/** @param {Cluster} cluster @param {Console} context @returns {Column<NodeStatus>[]} */
function columns(cluster, context) {
  /** @type {Column<NodeStatus>[]} */
  const shown = [
    { title: "Node", kind: "wide", cell: nameCell },
    { title: "State", cell: (node) => [nodeState(node, cluster), node.draining && drainProgress(node)] },
    { title: "Role", cell: (node) => node.role },
    { title: "Release", cell: (node) => [node.version, div(quiet(`up to format ${node.latest_format}`))] },
    { title: "Copies", kind: "number", cell: (node) => number(node.copies) },
    { title: "Primaries", kind: "number", cell: (node) => node.primaries ?? "unknown" },
    { title: "Disk", cell: diskUse },
  ];
  if (context.may.operate) shown.push({ title: "Actions", kind: "buttons", cell: (node) => buttons(node, context) });
  return shown;
}

/** @param {NodeStatus} node */
function nameCell(node) {
  const labels = Object.entries(node.labels).map(([key, value]) => `${key}=${value}`);
  return [strong(node.name), div(quiet([node.http, ...labels].join(" · "))), nodeTroubles(node)];
}

/** @param {NodeStatus} node */
function drainProgress({ copies }) {
  return p(quiet(copies === 0 ? "drained, and can be removed" : `${counted(copies, "copy", "copies")} left`));
}

/** @param {NodeStatus} node @param {Console} context */
function buttons(node, { showDialog }) {
  const options = /** @type {const} */ ({ kind: "small", about: node.name });
  return [
    node.draining
      ? actionButton("Cancel drain", () => showDialog(dialogs.cancelDrain(node)), options)
      : actionButton("Drain", () => showDialog(dialogs.drain(node)), options),
    actionButton("Remove", () => showDialog(dialogs.remove(node)), options),
  ];
}

/** @param {Cluster} cluster */
function rebalanceProgress({ nodes }) {
  const staying = nodes.filter((node) => !node.draining);
  const sizes = staying.map((node) => node.used_bytes).filter((bytes) => bytes !== null);
  const gap = sizes.length === staying.length
    ? `The fullest node holds ${size(Math.max(...sizes) - Math.min(...sizes))} more than the emptiest.`
    : "Its progress is unknown, since not every node reports.";
  const goal = "It ends when the nodes differ by less than a twentieth, or by less than a segment.";
  return callout("plain", strong("Rebalancing."), ` ${gap} ${goal}`);
}

/** @param {Cluster} cluster @param {Console} context */
function formatOffer({ format, nodes }, { may, showDialog }) {
  const latest = Math.max(...nodes.map((node) => node.latest_format));
  if (latest <= format) return null;

  const unready = nodes.filter((node) => !node.alive || node.latest_format < latest).map((node) => node.name);
  if (unready.length > 0) {
    const names = unready.join(", ");
    return callout("plain", `Format ${latest} waits for these nodes to run a release that knows it: ${names}.`);
  }
  const raise = actionButton("Raise the format", () => showDialog(dialogs.raiseFormat(latest)), { kind: "small" });
  return callout("plain", `Every node is ready for format ${latest}. `, may.operate && raise);
}

/** @param {Cluster} cluster */
function clusterCard(cluster) {
  const isCurrent = hasQuorum(cluster);
  const idle = cluster.rebalance_cancelled ? "the last was cancelled" : "not running";
  return card({ title: "Cluster" }, facts([
    ["Id", code(cluster.id)],
    ["Format", cluster.format],
    ["Leader", isCurrent ? cluster.leader : "none known"],
    ["Under-replicated segments", isCurrent ? number(cluster.under_replicated) : "unknown"],
    ["Unsettled copies", isCurrent ? number(cluster.unsettled) : "unknown"],
    ["Rebalance", cluster.rebalancing ? "running" : idle],
  ]));
}
