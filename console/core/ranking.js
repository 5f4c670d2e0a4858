// Lists that are sorted by a figure, such as size or lag.
//
// To sort, a node must ask about everything that matches. So a list of more than one page is sorted once, and after
// that only the rows on the page are refreshed, in the order that they had.

import { useLive } from "./live.js";
import { useMemo, useState } from "./preact.js";

/** @import { Live, Loader } from "./live.js" */

export const PAGE_ROWS = 50;

/** @template Row @typedef {{rows: Row[], total: number, sortedAt?: Date}} Listing `sortedAt` if its order is kept. */

/**
 * @template Row
 * @typedef {object} Source
 * @property {Loader<Listing<Row>>} list Gives the page, sorted.
 * @property {(rows: Row[], signal: AbortSignal) => Promise<Row[]>} [refresh] Absent if `list` costs only its page.
 */

/** @template Row @param {Source<Row>} source @returns {{live: Live<Listing<Row>>, sortAgain: () => void}} */
export function useRanking(source) {
  const [round, setRound] = useState(0);
  const load = useMemo(() => rankingLoader(source), [source, round]);
  return { live: useLive(load), sortAgain: () => setRound(round + 1) };
}

/** @template Row @param {Source<Row>} source @returns {Loader<Listing<Row>>} */
function rankingLoader({ list, refresh }) {
  /** @type {Listing<Row> | undefined} */
  let kept;
  return async (signal) => {
    if (kept && refresh) {
      const rows = kept.rows.length ? await refresh(kept.rows, signal) : [];
      return { ...kept, rows };
    }
    const listing = await list(signal);
    if (!refresh || listing.total <= PAGE_ROWS) return listing;
    kept = { ...listing, sortedAt: new Date() };
    return kept;
  };
}
