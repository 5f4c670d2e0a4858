// The list of records that one search has found: bounded, and fed by a reader and perhaps a tail.

import { asProblem } from "../core/api.js";
import { BackwardReader, newestFirst } from "./backward.js";
import { weightOf } from "./content.js";
import { ForwardReader } from "./forward.js";
import { Tail } from "./tail.js";

/** @import { Problem } from "../core/api.js" */
/** @import { StoredRecord } from "../core/types.js" */
/** @import { Search } from "./search.js" */

const MAX_ROWS = 300;
const MAX_WEIGHT = 32 << 20;

export class Feed {
  /** @type {StoredRecord[]} */
  rows = [];
  /** @type {ForwardReader | BackwardReader | undefined} */
  reader;
  /** @type {Tail | undefined} Only while the list starts at the newest record. */
  tail;
  /** @type {Problem | undefined} Why the last step failed. */
  problem;
  isReading = false;
  /** Whether rows have left the top of the list to make room. */
  hasLostTop = false;
  #onChange;

  /** @param {Search} search @param {() => void} onChange */
  constructor(search, onChange) {
    this.search = search;
    this.#onChange = onChange;
  }

  /** Adds one step of the search to the bottom of the list. */
  async readOn() {
    if (this.isReading) return;
    this.isReading = true;
    this.problem = undefined;
    this.#onChange();
    try {
      this.reader ??= await this.#open();
      this.#append(await this.reader.step());
    } catch (error) {
      this.problem = asProblem(error);
    }
    this.isReading = false;
    this.#onChange();
  }

  /** Adds what is new to the top of the list. @param {AbortSignal} pause Once it is aborted, the list stays still. */
  async follow(pause) {
    if (!this.tail) return;
    if (await this.#hasLearntEnds()) {
      if (!pause.aborted) await this.#startAgain();
      return;
    }
    const fresh = await this.tail.poll(pause);
    const rows = [...newestFirst(fresh), ...this.rows];
    this.rows = fitting(rows);
    if (this.reader instanceof BackwardReader) this.reader.giveBack(rows.slice(this.rows.length));
    this.#onChange();
  }

  /** Whether the list was begun in an outage that is now over. */
  async #hasLearntEnds() {
    if (!(this.reader instanceof BackwardReader) || this.reader.knewEnds) return false;
    const ranges = await this.search.ranges();
    return ranges.every((range) => range.complete);
  }

  async #startAgain() {
    this.rows = [];
    this.reader = undefined;
    this.tail = undefined;
    this.search.warnings = [];
    this.search.examined = 0;
    await this.readOn();
  }

  async #open() {
    if (this.search.filters.start !== "newest") return new ForwardReader(this.search);
    const tail = new Tail(this.search);
    const ranges = await tail.begin();
    this.tail = tail;
    return new BackwardReader(this.search, ranges);
  }

  /** @param {StoredRecord[]} found */
  #append(found) {
    const rows = [...this.rows, ...found];
    const room = Math.max(fitting(rows.toReversed()).length, found.length);
    this.rows = rows.slice(rows.length - room);
    if (room < rows.length) {
      this.hasLostTop = true;
      this.tail = undefined;
    }
  }
}

/** As many of the first records as the list has room for. @param {StoredRecord[]} records */
function fitting(records) {
  const kept = [];
  let weight = 0;
  for (const record of records.slice(0, MAX_ROWS)) {
    if (weight > MAX_WEIGHT) break;
    weight += weightOf([record]);
    kept.push(record);
  }
  return kept;
}
