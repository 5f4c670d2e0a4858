// What the user asks of a topic's records, and what all the readers share.

import { asProblem, get, invalid, topicPath } from "../core/api.js";
import { sentence } from "../core/format.js";
import { bytesOf, contentsOf } from "./content.js";

/** @import { Query } from "../core/api.js" */
/** @import { Range, RecordPage, StoredRecord, Topic } from "../core/types.js" */

export const STARTS = { newest: "Newest", earliest: "Oldest", time: "A time", offset: "An offset" };

/** One step of a search ends once it has found this many records, or has used up one of the bounds below. */
export const STEP_RECORDS = 100;
const STEP_REQUESTS = 40;
const STEP_MILLIS = 3000;
const STEP_WEIGHT = 16 << 20;

export const PAGE_RECORDS = 1000;
export const PAGE_BYTES = 1 << 20;
const MAX_WARNINGS = 5;

/**
 * The filters in the address. One that is not set is empty.
 * @typedef {{start: string, time: string, range: string, offset: string, key: string, text: string}} Filters
 */

/** @param {Record<string, string>} query @returns {Filters} */
export function filtersFrom({ start, time = "", range = "", offset = "", key = "", text = "" }) {
  const known = Object.hasOwn(STARTS, start) ? start : "newest";
  // A key's index leads only forwards.
  return { start: key && known === "newest" ? "earliest" : known, time, range, offset, key, text };
}

export class Search {
  /** @type {string[]} What the reader must know about records that could not be read. */
  warnings = [];
  /** How many records have been compared with the filters. */
  examined = 0;

  /** @param {string} topic @param {Filters} filters @param {AbortSignal} signal Ends the search. */
  constructor(topic, filters, signal) {
    this.topic = topic;
    this.filters = filters;
    this.signal = signal;
  }

  /** The ranges that the search covers, as they are now. @returns {Promise<Range[]>} */
  async ranges() {
    /** @type {Topic} */
    const { ranges } = await get(topicPath(this.topic), {}, this.signal);
    const chosen = ranges.filter(({ id }) => this.coversRange(id));
    if (chosen.length === 0) throw invalid(`the topic has no range ${this.filters.range}`);
    return chosen;
  }

  /** @param {number} range */
  coversRange(range) {
    return this.filters.range === "" || Number(this.filters.range) === range;
  }

  /**
   * Reads a page. Where records are gone it warns, and gives an empty page that leads past them.
   * @param {Query} query
   */
  async read(query) {
    const parameters = { key: this.filters.key, max_bytes: PAGE_BYTES, ...query };
    try {
      return /** @type {RecordPage} */ (await get(`${topicPath(this.topic)}/records`, parameters, this.signal));
    } catch (error) {
      const { status, cursor, message } = asProblem(error);
      if (status !== 410 || !cursor) throw error;
      this.warn(`Some records are gone, and were passed over. ${sentence(message)}`);
      return { records: [], cursor, more: true };
    }
  }

  /** @param {StoredRecord} record */
  examine(record) {
    if (!this.coversRange(record.range)) return false;
    this.examined += 1;
    const wanted = this.filters.text.toLowerCase();
    if (wanted === "") return true;
    return contentsOf(record).some((content) => {
      const text = content.text ?? new TextDecoder().decode(bytesOf(content));
      return text.toLowerCase().includes(wanted);
    });
  }

  /** @param {string} warning */
  warn(warning) {
    if (!this.warnings.includes(warning)) this.warnings = [...this.warnings, warning].slice(-MAX_WARNINGS);
  }
}

/** What one step of a search may still spend. */
export class Budget {
  #requests = STEP_REQUESTS;
  #weight = STEP_WEIGHT;
  #deadline = Date.now() + STEP_MILLIS;

  /** Counts one request. @param {number} weight Of the records that it gave. */
  spend(weight) {
    this.#requests -= 1;
    this.#weight -= weight;
  }

  get isSpent() {
    return this.#requests <= 0 || this.#weight <= 0 || Date.now() > this.#deadline;
  }
}
