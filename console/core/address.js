// The page's address, which is the part of the URL after `#`: a path, and filters as a query.

import { withQuery } from "./api.js";
import { useEffect, useState } from "./preact.js";

/** @import { Query } from "./api.js" */

/** @typedef {{path: string, steps: string[], query: Record<string, string>}} Address */

/** @param {string} topic */
export function topicLink(topic) {
  return `#/topics/${encodeURIComponent(topic)}`;
}

/** @param {string} topic @param {Query} [query] */
export function recordsLink(topic, query = {}) {
  return withQuery(`${topicLink(topic)}/records`, query);
}

/** @param {string} topic @param {string} group */
export function groupLink(topic, group) {
  return `${topicLink(topic)}/groups/${encodeURIComponent(group)}`;
}

/** The present address, with some of its filters changed. @param {Query} changes */
export function linkWith(changes) {
  const { path, query } = currentAddress();
  return withQuery(`#${path}`, { ...query, ...changes });
}

/** A count from a filter, which is 0 if it is missing or malformed. @param {string | undefined} text */
export function countFrom(text) {
  return /^\d{1,9}$/.test(text ?? "") ? Number(text) : 0;
}

/** @returns {Address} */
export function useAddress() {
  const [address, setAddress] = useState(currentAddress);
  useEffect(() => {
    const update = () => setAddress(currentAddress());
    update();
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return address;
}

/** @returns {Address} */
function currentAddress() {
  const text = location.hash.slice(1) || "/";
  const [written] = text.split("?");
  const query = Object.fromEntries(new URLSearchParams(text.slice(written.length)));
  // `#orders` is short for `#/topics/orders`.
  const path = written.startsWith("/") ? written : `/topics/${written}`;
  const steps = path.split("/").filter((step) => step !== "");
  return { path, steps: steps.map(decodeStep), query };
}

/** A step with a malformed escape stands for itself. @param {string} step */
function decodeStep(step) {
  try {
    return decodeURIComponent(step);
  } catch {
    return step;
  }
}
