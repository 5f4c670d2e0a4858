// Operations on the cluster's nodes.

import { pathStep, send, withQuery } from "../core/api.js";
import { counted } from "../core/format.js";
import { actionDialog } from "../ui/dialog.js";
import { checkField } from "../ui/fields.js";
import { callout } from "../ui/parts.js";
import { p } from "../ui/tags.js";

/** @import { NodeStatus } from "../core/types.js" */

/** @param {string} name */
function nodePath(name) {
  return `/v1/cluster/nodes/${pathStep(name)}`;
}

/** @param {NodeStatus} node */
export function drain({ name }) {
  return actionDialog({
    title: `Drain ${name}`,
    body: p("Its segments roll away to other nodes, and its copies are made again there. It can then be removed."),
    verb: "Drain",
    async run() {
      await send("POST", `${nodePath(name)}/drain`);
      return { notice: `${name} is draining.` };
    },
  });
}

/** @param {NodeStatus} node */
export function cancelDrain({ name }) {
  return actionDialog({
    title: `Cancel the drain of ${name}`,
    body: p("It takes new segments again. Copies that have moved stay where they are."),
    verb: "Stop draining",
    async run() {
      await send("DELETE", `${nodePath(name)}/drain`);
      return { notice: `${name} is no longer draining.` };
    },
  });
}

/** @param {NodeStatus} node */
export function remove({ name, copies }) {
  return actionDialog({
    title: `Remove ${name}`,
    body: [
      p("It leaves the cluster, and its data directory is refused for good."),
      copies > 0 && callout("warn", `It still holds ${counted(copies, "copy", "copies")}. Drain it first if you can.`),
      copies > 0 && checkField("Remove it even if records may be lost with it", "force"),
    ],
    verb: "Remove",
    isDestructive: true,
    nameToType: name,
    async run({ force }) {
      await send("DELETE", withQuery(nodePath(name), { force: force && "true" }));
      return { notice: `Removed ${name}.` };
    },
  });
}

export function rebalance() {
  return actionDialog({
    title: "Rebalance the cluster",
    body: p("This seals the active segments, and moves copies from fuller nodes to emptier ones."),
    verb: "Rebalance",
    async run() {
      await send("POST", "/v1/cluster/rebalance");
      return { notice: "The rebalance has started." };
    },
  });
}

export function cancelRebalance() {
  return actionDialog({
    title: "Cancel the rebalance",
    body: p("Copies that have moved stay where they are."),
    verb: "Stop rebalancing",
    async run() {
      await send("DELETE", "/v1/cluster/rebalance");
      return { notice: "The rebalance has stopped." };
    },
  });
}

/** @param {number} format */
export function raiseFormat(format) {
  return actionDialog({
    title: `Raise the format to ${format}`,
    body: p("This cannot be undone. Afterwards an older release cannot join, and refuses the data directories."),
    verb: "Raise the format",
    isDestructive: true,
    async run() {
      const { body } = await send("POST", "/v1/cluster/upgrade");
      return { notice: `The cluster has format ${body.format}.` };
    },
  });
}
