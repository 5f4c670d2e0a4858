// Requests to the node that served the page. Each is short and has a time limit, so that no connection is held.

import { currentSession, signOut } from "./session.js";

const READ_MILLIS = 15_000;
const ACTION_MILLIS = 30_000;

/** @typedef {Record<string, string | number | null | undefined>} Query Empty parameters are left out. */
/** @typedef {{code?: string, detail: string, outcome?: string, cursor?: string}} ProblemBody */
/** @typedef {{status: number, body: any}} Answer */

/** Why a request failed. */
export class Problem extends Error {
  /** @param {number} status 0 if there was no answer. @param {ProblemBody} body */
  constructor(status, body) {
    super(body.detail);
    this.status = status;
    this.code = body.code;
    this.outcome = body.outcome;
    this.cursor = body.cursor;
  }

  /** Whether asking again may succeed. */
  get isTransient() {
    return this.status === 0 || this.status >= 500;
  }
}

/** Any other error is a fault in the console, and is thrown on. @param {unknown} error @returns {Problem} */
export function asProblem(error) {
  if (error instanceof Problem) return error;
  throw error;
}

/** A request that the console refuses by itself. @param {string} detail */
export function invalid(detail) {
  return new Problem(400, { code: "invalid_request", detail });
}

/** A name as one step of a path. @param {string} name */
export function pathStep(name) {
  // A browser resolves these, however they are escaped, and would send the request to another route.
  if (["", ".", ".."].includes(name)) throw invalid(`"${name}" is not a name`);
  return encodeURIComponent(name);
}

/** @param {string} topic */
export function topicPath(topic) {
  return `/v1/topics/${pathStep(topic)}`;
}

/** @param {string} topic @param {string} group With `kafka:` before it, if it is Kafka's. */
export function groupPath(topic, group) {
  return `${topicPath(topic)}/groups/${pathStep(group)}`;
}

/** @param {string} path @param {Query} query */
export function withQuery(path, query) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== null && value !== "") parameters.set(name, String(value));
  }
  return parameters.size ? `${path}?${parameters}` : path;
}

/**
 * Reads something, once the tab is visible.
 * @template T
 * @param {string} path @param {Query} [query] @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function get(path, query = {}, signal = new AbortController().signal) {
  await untilVisible();
  const limit = AbortSignal.any([signal, AbortSignal.timeout(READ_MILLIS)]);
  const answer = await inSession(withQuery(path, query), { signal: limit });
  return answer.body;
}

/** Changes something. @param {string} method @param {string} path @param {object} [body] @returns {Promise<Answer>} */
export function send(method, path, body) {
  return inSession(path, { method, body: JSON.stringify(body), signal: AbortSignal.timeout(ACTION_MILLIS) });
}

/** Fails unless the cluster knows this token. @param {string} token */
export async function checkToken(token) {
  if (/[^ -~]/.test(token)) throw invalid("a token has only ASCII characters");
  await exchange("/v1/access", { signal: AbortSignal.timeout(READ_MILLIS) }, token);
}

async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** @param {string} url @param {RequestInit & {signal: AbortSignal}} options @returns {Promise<Answer>} */
async function inSession(url, options) {
  const session = currentSession();
  const signal = AbortSignal.any([options.signal, session.requests.signal]);
  try {
    return await exchange(url, { ...options, signal }, session.token);
  } catch (error) {
    const isRefused = asProblem(error).status === 401 && session.token !== null;
    if (isRefused && session === currentSession()) signOut("The cluster no longer accepts your token.");
    throw error;
  }
}

/** @param {string} url @param {RequestInit} options @param {?string} token @returns {Promise<Answer>} */
async function exchange(url, options, token) {
  // The node leaves reads with this header out of its traffic.
  const headers = new Headers({ "Waxwing-Console": "true" });
  if (token !== null) headers.set("Authorization", `Bearer ${token}`);

  let response;
  let text;
  try {
    // Chromium makes equal requests from several tabs wait for each other, unless they bypass its cache.
    response = await fetch(url, { ...options, headers, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new Problem(0, { detail: "the node did not answer" });
  }

  const body = parseBody(text, response.status);
  if (response.ok) return { status: response.status, body };
  throw new Problem(response.status, { detail: `the answer had status ${response.status}`, ...body });
}

/** @param {string} text @param {number} status */
function parseBody(text, status) {
  try {
    return text === "" ? null : JSON.parse(text);
  } catch {
    throw new Problem(502, { detail: `an answer with status ${status} was not Waxwing's, and may be a proxy's` });
  }
}
