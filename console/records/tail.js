// Follows a topic by short polls, so that it holds no connection.

import { asProblem } from "../core/api.js";
import { clock } from "../core/format.js";
import { weightOf } from "./content.js";
import { PAGE_BYTES, PAGE_RECORDS } from "./search.js";

/** @import { Query } from "../core/api.js" */
/** @import { Range, StoredRecord } from "../core/types.js" */
/** @import { Search } from "./search.js" */

/** After this many full pages in a row, the topic is taken to be faster than the tail. */
const MAX_FULL_PAGES = 3;

export class Tail {
  /** Says when the tail last left records out, if it has. */
  skipNote = "";
  #search;
  /** @type {Query | undefined} Where the next page starts. */
  #place;
  #fullPages = 0;
  /** @type {Map<number, number>} For each range, the offset below which the backward reader has the records. */
  #firstOffsets = new Map();

  /** @param {Search} search */
  constructor(search) {
    this.#search = search;
  }

  /**
   * Takes its place at the end, and then learns the ranges' ends. In that order, no record falls between the two.
   * @returns {Promise<Range[]>} Where the records that it will not give end.
   */
  async begin() {
    try {
      this.#place = await this.#end();
    } catch (error) {
      // A blocked range has no known end. The older records can be shown all the same, and `poll` tries again.
      if (!asProblem(error).isTransient) throw error;
    }
    const ranges = await this.#search.ranges();
    this.#firstOffsets = new Map(ranges.map((range) => [range.id, range.end_offset]));
    return ranges;
  }

  /**
   * The new records that match.
   * @param {AbortSignal} pause A page that comes after this is aborted is left for the next poll to read again.
   * @returns {Promise<StoredRecord[]>}
   */
  async poll(pause) {
    if (this.#place === undefined) await this.#skipToEnd("since the end could not be learnt before");
    if (this.#fullPages >= MAX_FULL_PAGES) await this.#skipToEnd("since records came faster than it can show them");

    const { records, cursor } = await this.#search.read({ ...this.#place, limit: PAGE_RECORDS });
    if (pause.aborted) return [];
    this.#place = { cursor };
    const isFull = records.length === PAGE_RECORDS || weightOf(records) > PAGE_BYTES / 2;
    this.#fullPages = isFull ? this.#fullPages + 1 : 0;
    const fresh = records.filter(({ range, offset }) => offset >= (this.#firstOffsets.get(range) ?? 0));
    return fresh.filter((record) => this.#search.examine(record));
  }

  /** @param {string} reason */
  async #skipToEnd(reason) {
    this.#place = await this.#end();
    this.#fullPages = 0;
    this.skipNote = `The tail skipped ahead at ${clock(new Date())}, ${reason}. Some records are left out.`;
  }

  /** @returns {Promise<Query>} */
  async #end() {
    if (this.#search.filters.range !== "") {
      const [only] = await this.#search.ranges();
      return { range: only.id, offset: only.end_offset };
    }
    const { cursor } = await this.#search.read({ from: "latest", limit: 1 });
    return { cursor };
  }
}
