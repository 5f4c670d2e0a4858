// Rates and latency, from the differences between the nodes' counters in two answers.

import { get } from "./api.js";

/** @import { ClusterView } from "./context.js" */
/** @import { Loader } from "./live.js" */
/** @import { Bucket, Cluster, Traffic } from "./types.js" */

const MAX_SAMPLES = 60;
/** After a longer gap, as when the tab was hidden, an average would not be the present rate. */
const MAX_GAP_MILLIS = 10_000;
const COUNTERS = /** @type {const} */ (["written_records", "written_bytes", "read_records", "read_bytes"]);

/**
 * @typedef {object} Sample
 * @property {Record<typeof COUNTERS[number], number>} rates A second, for the whole cluster.
 * @property {Bucket[]} appends Those since the sample before.
 * @property {boolean} complete False if a node is missing, which makes the rates lower bounds.
 */

/** Loads the cluster's status, and keeps the last samples of its traffic. @returns {Loader<ClusterView>} */
export function clusterLoader() {
  /** @type {ClusterView | undefined} */
  let last;
  let lastTime = 0;
  return async (signal) => {
    /** @type {Cluster} */
    const cluster = await get("/v1/cluster", {}, signal);
    const before = Date.now() - lastTime < MAX_GAP_MILLIS ? last : undefined;
    const samples = before ? [...before.samples, sampleBetween(before.cluster, cluster)] : [];
    last = { cluster, samples: samples.slice(-MAX_SAMPLES) };
    lastTime = Date.now();
    return last;
  };
}

/** @param {Cluster} earlier @param {Cluster} later @returns {Sample} */
function sampleBetween(earlier, later) {
  const rates = { written_records: 0, written_bytes: 0, read_records: 0, read_bytes: 0 };
  /** @type {Sample} */
  const sample = { rates, appends: [], complete: true };
  for (const { name, traffic } of later.nodes) {
    const before = earlier.nodes.find((node) => node.name === name)?.traffic;
    if (before && traffic && isSameRun(before, traffic)) addNode(sample, before, traffic);
    else sample.complete = false;
  }
  return sample;
}

/** A restart sets a node's counters back. @param {Traffic} before @param {Traffic} now */
function isSameRun(before, now) {
  return now.uptime_millis > before.uptime_millis && COUNTERS.every((counter) => now[counter] >= before[counter]);
}

/** @param {Sample} sample @param {Traffic} before @param {Traffic} now */
function addNode(sample, before, now) {
  const seconds = (now.uptime_millis - before.uptime_millis) / 1000;
  for (const counter of COUNTERS) sample.rates[counter] += (now[counter] - before[counter]) / seconds;
  for (const [index, bucket] of now.append_latency.entries()) {
    sample.appends[index] ??= { up_to_micros: bucket.up_to_micros, count: 0 };
    sample.appends[index].count += bucket.count - before.append_latency[index].count;
  }
}

/**
 * The bound in microseconds that this share of the appends kept to. Null if there were none.
 * @param {Sample[]} samples @param {number} share
 * @returns {?{micros: number, isOver: boolean}} `isOver` if they took longer than the highest bound.
 */
export function appendLatency(samples, share) {
  /** @type {Bucket[]} */
  const buckets = [];
  for (const sample of samples) {
    for (const [index, bucket] of sample.appends.entries()) {
      buckets[index] ??= { up_to_micros: bucket.up_to_micros, count: 0 };
      buckets[index].count += bucket.count;
    }
  }
  const total = buckets.at(-1)?.count ?? 0;
  if (total === 0) return null;

  let micros = 0;
  for (const bucket of buckets) {
    if (bucket.up_to_micros === null) break;
    micros = bucket.up_to_micros;
    if (bucket.count >= total * share) return { micros, isOver: false };
  }
  return { micros, isOver: true };
}
