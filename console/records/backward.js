// Reads from the ends of the ranges towards their starts.
//
// The API reads only forwards. So this keeps a mark in each range, reads a window of offsets that ends at the mark, and
// moves the mark down. The ranges take turns, and a step shares its records evenly among them. With 4 ranges, the first
// step gives the last 25 records of each, which need not be the topic's newest 100.

import { asProblem } from "../core/api.js";
import { counted, number, sentence } from "../core/format.js";
import { weightOf } from "./content.js";
import { Budget, PAGE_BYTES, PAGE_RECORDS, STEP_RECORDS } from "./search.js";

/** @import { Range, StoredRecord } from "../core/types.js" */
/** @import { Search } from "./search.js" */

/** A step shares its records among at most this many ranges. */
const RANGES_A_STEP = 32;
/** A browser has six connections to a node, for all its tabs. */
const PARALLEL_READS = 2;
/** The factor by which a window grows when it holds little, and shrinks when it holds too much. */
const RESIZE = 4;

/**
 * @typedef {object} Mark
 * @property {number} range
 * @property {number} start The range's first offset.
 * @property {number} offset Everything from here on has been examined.
 * @property {number} [width] How many offsets the next window has, if the usual number proved wrong.
 * @property {boolean} [wasRead]
 */

export class BackwardReader {
  /** Whether the end of every range was known when it began. */
  knewEnds;
  #search;
  /** @type {Mark[]} In the order of their turns. */
  #marks;

  /** @param {Search} search @param {Range[]} ranges */
  constructor(search, ranges) {
    this.#search = search;
    const open = ranges.filter((range) => range.state === "open");
    const closed = ranges.filter((range) => range.state !== "open").reverse();
    this.#marks = [...open, ...closed].map((range) => ({
      range: range.id,
      start: range.start_offset,
      offset: range.end_offset,
    }));
    this.knewEnds = ranges.every((range) => range.complete);
    if (!this.knewEnds) search.warn("The end of a range is unknown, so its newest records may be missing.");
  }

  get canGoOn() {
    return this.#unfinished().length > 0;
  }

  /** The next records that match, newest first. */
  async step() {
    const budget = new Budget();
    const sharers = Math.min(this.#unfinished().length, RANGES_A_STEP);
    const share = Math.ceil(STEP_RECORDS / sharers);
    /** @type {StoredRecord[]} */
    const found = [];
    let turns = 0;
    while (this.canGoOn && !budget.isSpent && (turns < sharers || found.length < STEP_RECORDS)) {
      const marks = this.#takeTurns();
      const reads = marks.map((mark) => this.#readOrWarn(mark, share, budget));
      found.push(...(await Promise.all(reads)).flat());
      turns += marks.length;
    }
    return newestFirst(found);
  }

  /** Has later steps give these records again, after the list has had to drop them. @param {StoredRecord[]} records */
  giveBack(records) {
    for (const { range, offset } of records) {
      const mark = this.#marks.find((candidate) => candidate.range === range);
      if (mark) mark.offset = Math.max(mark.offset, offset + 1);
      else this.#marks.push({ range, start: 0, offset: offset + 1, wasRead: true });
    }
  }

  /** How far it has come, in a sentence or two. */
  coverage() {
    const { examined, filters, warnings } = this.#search;
    const extent = filters.text ? `Searched ${counted(examined, "record")}, newest first` : "Newest first";
    if (!this.canGoOn) return warnings.length > 0 ? `${extent}.` : `${extent}. There are no older ones.`;
    const unread = this.#unfinished().filter((mark) => !mark.wasRead).length;
    const total = this.#marks.length;
    if (unread > 0) return `${extent}, from the ends of ${number(total - unread)} of ${counted(total, "range")}.`;
    return `${extent}, from the end of ${total === 1 ? "the" : "each"} range. There are older ones.`;
  }

  #unfinished() {
    return this.#marks.filter((mark) => mark.offset > mark.start);
  }

  #takeTurns() {
    const next = this.#unfinished().slice(0, PARALLEL_READS);
    this.#marks = [...this.#marks.filter((mark) => !next.includes(mark)), ...next];
    return next;
  }

  /**
   * One range that cannot be read does not hide the others.
   * @param {Mark} mark @param {number} share @param {Budget} budget
   */
  async #readOrWarn(mark, share, budget) {
    try {
      return await this.#readBelow(mark, share, budget);
    } catch (error) {
      budget.spend(0);
      this.#search.warn(`Range ${mark.range} could not be read. ${sentence(asProblem(error).message)}`);
      return [];
    }
  }

  /**
   * Up to `share` matches from the window below the mark.
   * @param {Mark} mark @param {number} share @param {Budget} budget
   */
  async #readBelow(mark, share, budget) {
    const usualWidth = this.#search.filters.text ? PAGE_RECORDS : share;
    const width = Math.min(mark.width ?? usualWidth, mark.offset - mark.start);
    const from = mark.offset - width;
    const records = await this.#readWindow(mark.range, from, mark.offset, budget);
    if (!records) {
      mark.width = Math.ceil(width / RESIZE);
      return [];
    }
    // Compaction leaves long stretches of offsets without a record, and large records may give way to small ones.
    const hasRoom = records.length * RESIZE <= usualWidth && weightOf(records) * RESIZE <= PAGE_BYTES;
    if (hasRoom) mark.width = width * RESIZE;

    mark.wasRead = true;
    mark.offset = from;
    const found = [];
    for (const record of records.reverse()) {
      if (this.#search.examine(record)) found.push(record);
      if (found.length === share) {
        mark.offset = record.offset;
        break;
      }
    }
    return found;
  }

  /**
   * @param {number} range @param {number} from @param {number} to Exclusive. @param {Budget} budget
   * @returns {Promise<?StoredRecord[]>} Null if the window holds more than a page may.
   */
  async #readWindow(range, from, to, budget) {
    const limit = Math.min(to - from, PAGE_RECORDS);
    /** @type {StoredRecord[]} */
    const records = [];
    let page = await this.#search.read({ range, offset: from, limit });
    for (;;) {
      budget.spend(weightOf(page.records));
      records.push(...page.records.filter((record) => record.offset < to));
      const last = page.records.at(-1);
      const isWhole = last ? last.offset >= to - 1 : !page.more;
      if (isWhole) return records;
      if (records.length >= PAGE_RECORDS || weightOf(records) >= PAGE_BYTES) return null;
      page = await this.#search.read({ cursor: page.cursor, limit });
    }
  }
}

/** @param {StoredRecord[]} records */
export function newestFirst(records) {
  return records.toSorted((one, other) => {
    const byTime = Date.parse(other.append_time) - Date.parse(one.append_time);
    return byTime || other.range - one.range || other.offset - one.offset;
  });
}
