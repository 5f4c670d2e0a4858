// Data that is kept fresh by polling.
//
// Data is stale once its last good answer is too old. A timer judges that, and not a failed request, because a request
// to a frozen node does not fail for a long time.

import { asProblem } from "./api.js";
import { useEffect, useState } from "./preact.js";

/** @import { Problem } from "./api.js" */

const REFRESH_MILLIS = 1000;
/** How late a refresh may be before the data counts as stale. */
const GRACE_MILLIS = 2000;
/** A slow node gets at least this rest between two requests. */
const LEAST_PAUSE_MILLIS = 200;
const AGE_TICK_MILLIS = 250;

/** @template T @typedef {(signal: AbortSignal) => Promise<T>} Loader */

/**
 * @template T
 * @typedef {object} Live
 * @property {T} [data] The last good answer.
 * @property {Problem} [problem] Why the last request failed, if it did.
 * @property {boolean} isStale
 * @property {number} age Seconds since the last good answer, or since the first request. 0 unless it is stale.
 */

/** @template T @typedef {{load: Loader<T>, time: number, data?: T, problem?: Problem}} Polled */

const wakeUps = new EventTarget();

/** Has every poll ask again now, as after an action. */
export function refreshNow() {
  wakeUps.dispatchEvent(new Event("wake"));
}

/**
 * Polls `load`. When `load` changes, what the one before it gave is dropped, and so are its late answers.
 * @template T
 * @param {Loader<T>} load
 * @param {{everyMillis?: number, isPaused?: boolean}} [options]
 * @returns {Live<T>}
 */
export function useLive(load, { everyMillis = REFRESH_MILLIS, isPaused = false } = {}) {
  const [stored, setPolled] = useState(/** @type {Polled<T>} */ ({ load, time: Date.now() }));
  const polled = stored.load === load ? stored : { load, time: Date.now() };

  useEffect(() => {
    if (isPaused) return undefined;
    const stop = new AbortController();
    poll(polled, everyMillis, stop.signal, setPolled);
    return () => stop.abort();
  }, [load, everyMillis, isPaused]);

  const age = useStaleAge(polled.time, isPaused ? Infinity : everyMillis + GRACE_MILLIS);
  return { data: polled.data, problem: polled.problem, isStale: age > 0, age };
}

/**
 * @template T
 * @param {Polled<T>} first @param {number} everyMillis @param {AbortSignal} signal
 * @param {(polled: Polled<T>) => void} report
 */
async function poll(first, everyMillis, signal, report) {
  let polled = first;
  report(polled);
  while (!signal.aborted) {
    const nextTurn = pause(everyMillis);
    polled = await askAgain(polled, signal);
    if (signal.aborted) return;
    report(polled);
    await Promise.all([nextTurn, pause(LEAST_PAUSE_MILLIS)]);
  }
}

/** @template T @param {Polled<T>} before @param {AbortSignal} signal @returns {Promise<Polled<T>>} */
async function askAgain(before, signal) {
  const { load } = before;
  try {
    const data = await load(signal);
    return { load, time: Date.now(), data };
  } catch (error) {
    const problem = asProblem(error);
    // After a final answer, such as that a topic is gone, the old data is wrong and not only old.
    return problem.isTransient ? { ...before, problem } : { load, time: Date.now(), problem };
  }
}

/** Ends early on `refreshNow`. @param {number} millis @returns {Promise<void>} */
function pause(millis) {
  return new Promise((resolve) => {
    const timer = setTimeout(end, millis);
    wakeUps.addEventListener("wake", end);

    function end() {
      clearTimeout(timer);
      wakeUps.removeEventListener("wake", end);
      resolve();
    }
  });
}

/**
 * The seconds since `time` once that is over `limitMillis`, and else 0.
 * @param {number} time @param {number} limitMillis
 */
function useStaleAge(time, limitMillis) {
  function staleAge() {
    const millis = Date.now() - time;
    return millis > limitMillis ? Math.floor(millis / 1000) : 0;
  }

  // This state only causes a new render when the age changes.
  const [, setAge] = useState(0);
  useEffect(() => {
    const update = () => setAge(staleAge());
    update();
    const timer = setInterval(update, AGE_TICK_MILLIS);
    document.addEventListener("visibilitychange", update);
    return () => {
      clearInterval(timer);
      document.removeEventListener("visibilitychange", update);
    };
  }, [time, limitMillis]);
  return staleAge();
}
