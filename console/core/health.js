// The cluster's health in a few words. It is "Healthy" only when a fresh answer shows nothing wrong or unknown.

import { counted, span } from "./format.js";

/** @import { ClusterView } from "./context.js" */
/** @import { Live } from "./live.js" */
/** @import { Cluster, NodeStatus } from "./types.js" */

/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */
/** @typedef {{tone: Tone, label: string, detail: string}} Health */

/** @param {Live<ClusterView>} status @returns {Health} */
export function healthOf(status) {
  if (status.isStale) return { tone: "bad", label: `No answer for ${span(status.age)}`, detail: "" };
  if (!status.data) return { tone: "plain", label: "Connecting", detail: "" };
  return judge(status.data.cluster);
}

/**
 * Whether the answering node is in touch with the control plane, so that what it says is current.
 * @param {Cluster} cluster
 */
export function hasQuorum({ leader, nodes }) {
  const voters = nodes.filter((node) => node.role !== "learner");
  const alive = voters.filter((node) => node.alive);
  return leader !== null && alive.length * 2 > voters.length;
}

/** @param {NodeStatus[]} nodes */
function namesOf(nodes) {
  return nodes.map((node) => node.name).join(", ");
}

/** @param {Cluster} cluster @returns {Health} */
function judge(cluster) {
  const down = cluster.nodes.filter((node) => !node.alive);
  const troubled = cluster.nodes.filter((node) => node.trouble.length > 0);
  const silent = cluster.nodes.filter((node) => node.used_bytes === null);

  if (!hasQuorum(cluster)) {
    const detail = "This node is not in touch with a leader and a majority. It may be cut off, so what it shows may be "
      + "behind, and the nodes that it cannot reach may be well.";
    return { tone: "bad", label: "No leader", detail };
  }
  if (cluster.blocked.length > 0) {
    const detail = "A blocked range takes no new records, or has older ones that cannot be read. See its reason.";
    const ranges = new Set(cluster.blocked.map(({ topic, range }) => `${topic}/${range}`));
    return { tone: "bad", label: `${counted(ranges.size, "range")} blocked`, detail };
  }
  if (down.length > 0) {
    const detail = `No answer from ${namesOf(down)}. Stop no other node until the cluster is healthy again.`;
    return { tone: "warn", label: `${counted(down.length, "node")} down`, detail };
  }
  if (troubled.length > 0) {
    const detail = `${troubled[0].name}: ${troubled[0].trouble[0]}.`;
    return { tone: "warn", label: `${counted(troubled.length, "node")} in trouble`, detail };
  }
  if (silent.length > 0) {
    return { tone: "warn", label: "Partly unknown", detail: `No report came in time from ${namesOf(silent)}.` };
  }
  if (cluster.under_replicated > 0) {
    const detail = `Copies are being made for ${counted(cluster.under_replicated, "segment")}.`;
    return { tone: "warn", label: "Healing", detail };
  }
  // A copy is unsettled for a moment after every roll, which is no news.
  return { tone: "good", label: "Healthy", detail: "Every node answers, and every segment has all its copies." };
}
