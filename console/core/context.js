// What the shell gives every page.

import { createContext, useContext } from "./preact.js";

/** @import { Child } from "../ui/tags.js" */
/** @import { Live } from "./live.js" */
/** @import { Sample } from "./traffic.js" */
/** @import { Access, Cluster } from "./types.js" */

/** @typedef {{cluster: Cluster, samples: Sample[]}} ClusterView */
/** @typedef {{tone: "good" | "bad", text: string}} Notice */

/**
 * What the token may do.
 * @typedef {object} Rights
 * @property {boolean} write Produce to its topics.
 * @property {boolean} manage Create, change and delete its topics and their groups.
 * @property {boolean} seeCluster
 * @property {boolean} operate Change the cluster's members and tokens.
 */

/**
 * @typedef {object} Console
 * @property {Access} access
 * @property {Rights} may
 * @property {Live<ClusterView>} status Has no data unless the token may see the cluster.
 * @property {(dialog: Child) => void} showDialog `null` closes the one that is open.
 * @property {(notice: Notice) => void} notify
 */

export const ConsoleContext = createContext(/** @type {?Console} */ (null));

/** @returns {Console} */
export function useConsole() {
  return /** @type {Console} */ (useContext(ConsoleContext));
}

/** @param {Access} access @returns {Rights} */
export function rightsOf({ role, prefix }) {
  const isAdmin = role === "admin";
  const coversCluster = prefix === "";
  return { write: role !== "read", manage: isAdmin, seeCluster: coversCluster, operate: isAdmin && coversCluster };
}
