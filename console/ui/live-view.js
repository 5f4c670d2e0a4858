// How polled data is shown while it loads, when it fails, and when it has gone stale.

import { sentence, span } from "../core/format.js";
import { callout } from "./parts.js";
import { div, p, strong } from "./tags.js";

/** @import { Live } from "../core/live.js" */
/** @import { Child } from "./tags.js" */

/** @template T @param {Live<T>} live @param {(data: T) => Child} show */
export function liveView(live, show) {
  if (live.data === undefined) return div({ class: "live" }, placeholder(live));
  // The data keeps its place in the tree as it goes stale, so that it keeps the keyboard's focus.
  return div({ class: live.isStale ? "live stale" : "live" }, live.isStale && staleNote(live), show(live.data));
}

/** @param {Live<unknown>} live */
export function staleNote({ age, problem }) {
  const cause = problem ? sentence(problem.message) : "";
  return p({ class: "stale-note" }, strong(`Stale: last updated ${span(age)} ago.`), " ", cause);
}

/** @param {Live<unknown>} live */
function placeholder({ problem, isStale, age }) {
  if (problem) return callout("bad", strong("This could not be loaded."), " ", sentence(problem.message));
  return p({ class: "empty" }, isStale ? `Waiting for an answer, for ${span(age)} so far…` : "Loading…");
}
