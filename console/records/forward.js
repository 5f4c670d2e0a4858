// Reads from a place towards the end, with the API's cursor.

import { asProblem, invalid } from "../core/api.js";
import { clock, counted, sentence } from "../core/format.js";
import { weightOf } from "./content.js";
import { Budget, PAGE_RECORDS, STEP_RECORDS } from "./search.js";

/** @import { Query } from "../core/api.js" */
/** @import { StoredRecord } from "../core/types.js" */
/** @import { Search } from "./search.js" */

export class ForwardReader {
  /** A log has no last page: more may be appended at any time. */
  canGoOn = true;
  #search;
  /** @type {Query | undefined} Where the next page starts. */
  #place;
  /** @type {StoredRecord[]} Read, and not yet examined. */
  #waiting = [];
  /** @type {StoredRecord | undefined} */
  #lastExamined;
  /** @type {Date | undefined} */
  #reachedEndAt;

  /** @param {Search} search */
  constructor(search) {
    this.#search = search;
  }

  /** The next records that match, oldest first. */
  async step() {
    const budget = new Budget();
    /** @type {StoredRecord[]} */
    const found = [];
    this.#reachedEndAt = undefined;
    this.#examineInto(found);
    try {
      while (found.length < STEP_RECORDS && !this.#reachedEndAt && !budget.isSpent) {
        await this.#readPage(budget);
        this.#examineInto(found);
      }
    } catch (error) {
      // The cursor is past what was found, so that must be shown.
      if (found.length === 0) throw error;
      this.#search.warn(`Reading stopped early. ${sentence(asProblem(error).message)}`);
    }
    return found;
  }

  /** How far it has come, in a sentence or two. */
  coverage() {
    const { examined, filters } = this.#search;
    const records = `${counted(examined, "record")}${filters.key ? " with this key" : ""}`;
    const extent = filters.text ? `Searched ${records}, oldest first` : "Oldest first";
    if (this.#reachedEndAt) return `${extent}. That was the end at ${clock(this.#reachedEndAt)}.`;
    const last = this.#lastExamined;
    const place = last ? `, as far as offset ${last.offset} of range ${last.range} (${clock(last.append_time)})` : "";
    return `${extent}${place}. There may be more.`;
  }

  /** @param {Budget} budget */
  async #readPage(budget) {
    this.#place ??= await this.#firstPlace();
    const limit = this.#search.filters.text ? PAGE_RECORDS : STEP_RECORDS;
    const page = await this.#search.read({ ...this.#place, limit });
    budget.spend(weightOf(page.records));
    this.#place = { cursor: page.cursor };
    this.#waiting = page.records;
    if (page.records.length === 0 && !page.more) this.#reachedEndAt = new Date();
  }

  /** @param {StoredRecord[]} found */
  #examineInto(found) {
    while (found.length < STEP_RECORDS) {
      const record = this.#waiting.shift();
      if (!record) return;
      this.#lastExamined = record;
      if (this.#search.examine(record)) found.push(record);
    }
  }

  /** @returns {Promise<Query>} */
  async #firstPlace() {
    const { start, time, range, offset } = this.#search.filters;
    if (start === "offset") return { range: range || 0, offset: offset || 0 };
    if (start === "time" && time === "") throw invalid("the address gives no time to start from");
    if (start === "time") return { from: time };
    if (range === "") return { from: "earliest" };
    const [only] = await this.#search.ranges();
    return { range, offset: only.start_offset };
  }
}
