// Calls to the node that served the page. The scripts are joined into one module, so they share their names.

/**
 * @typedef {{name: string, http: string, alive: boolean, role: string, draining: boolean, copies: number}} Member
 * @typedef {{topic: string, range: number, segment: number, reason: string}} Trouble
 * @typedef {{id: string, leader: ?string, nodes: Member[], under_replicated: number, unsettled: number,
 *   blocked: Trouble[], repairs: Trouble[]}} Cluster
 * @typedef {{id: number, state: string, parents: number[], start_offset: number, end_offset: number}} KeyRange
 * @typedef {{name: string, settings: Record<string, ?(string | number)>, ranges: KeyRange[]}} Topic
 * @typedef {{id: number, range: number, state: string, base_offset: number, end_offset: number, bytes: number,
 *   primary: string, replicas: string[]}} Segment
 * @typedef {{name: string, members: unknown[], lag: number, complete: boolean}} Group
 * @typedef {{range: number, offset: number, key?: ?string, key_base64?: string, value?: ?string,
 *   value_base64?: string}} StoredRecord
 */

const REQUEST_MILLIS = 12_000;

/** The node answered, and said no. */
class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {string} method @param {string} path @param {unknown} [body] @returns {Promise<Response>} */
async function request(method, path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method,
    headers: token ? { authorization: `Bearer ${token}` } : {},
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(REQUEST_MILLIS),
  });
  if (!response.ok) throw new Refusal(response.status, (await response.json()).detail);
  return response;
}

/** @template T @param {string} path @returns {Promise<T>} */
async function get(path) {
  return (await request("GET", path)).json();
}

/** @param {string} topic @returns {string} */
function pathOf(topic) {
  return `/v1/topics/${encodeURIComponent(topic)}`;
}
