// Paging and filtering of lists. Both keep their state in the address.

import { countFrom, linkWith } from "../core/address.js";
import { clock, number } from "../core/format.js";
import { h, useEffect, useRef } from "../core/preact.js";
import { PAGE_ROWS } from "../core/ranking.js";
import { actionButton, quiet } from "./parts.js";
import { button, div, input } from "./tags.js";

/** @import { Query } from "../core/api.js" */
/** @import { Listing } from "../core/ranking.js" */

const TYPING_PAUSE_MILLIS = 300;

/**
 * A button that changes the address. At the end of a list it stays focusable.
 * @param {string} text @param {?Query} changes
 */
export function pageButton(text, changes) {
  function onClick() {
    if (changes) location.assign(linkWith(changes));
  }
  return button({ type: "button", class: "small", "aria-disabled": !changes, onClick }, text);
}

/** @param {{parameter: string, skip: number, total?: number, pageRows?: number}} props `total` once it is known. */
export function Pager({ parameter, skip, total, pageRows = PAGE_ROWS }) {
  // The buttons must outlast the loading of the next page, or they would lose the focus.
  const lastTotal = useRef(0);
  lastTotal.current = total ?? lastTotal.current;
  const count = lastTotal.current;
  if (skip === 0 && count <= pageRows) return null;

  const end = Math.min(skip + pageRows, count);
  const place = skip < count ? `${number(skip + 1)}–${number(end)} of ${number(count)}` : `Past all ${number(count)}`;
  const previous = Math.max(0, Math.min(skip, count) - pageRows);
  return div({ class: "pager" },
    quiet(place),
    pageButton("Previous", skip > 0 ? { [parameter]: previous || null } : null),
    pageButton("Next", end < count ? { [parameter]: end } : null));
}

/**
 * One page of a list that the console holds whole, and the pager for it.
 * @template Row
 * @param {Row[]} all @param {Record<string, string>} query @param {string} parameter @param {number} [pageRows]
 */
export function pageOf(all, query, parameter, pageRows = PAGE_ROWS) {
  const skip = countFrom(query[parameter]);
  const pager = h(Pager, { parameter, skip, total: all.length, pageRows });
  return { rows: all.slice(skip, skip + pageRows), pager };
}

/**
 * Says that a list's order is older than its figures.
 * @param {{listing?: Listing<unknown>, sortAgain: () => void}} props
 */
export function SortedAt({ listing, sortAgain }) {
  const last = useRef(listing);
  last.current = listing ?? last.current;
  const time = last.current?.sortedAt;
  if (!time) return null;
  return div({ class: "actions" }, quiet(`Order as of ${clock(time)}`), actionButton("Sort again", sortAgain));
}

/** Sets the address's `contains` as the user types. @param {{label: string, value: string}} props */
export function FilterBox({ label, value }) {
  const box = useRef(/** @type {?HTMLInputElement} */ (null));
  const timer = useRef(0);
  const lastTyped = useRef("");

  useEffect(() => () => clearTimeout(timer.current), []);
  useEffect(() => {
    const cameFromTyping = value === lastTyped.current;
    if (box.current && !cameFromTyping) box.current.value = value;
    lastTyped.current = value;
  }, [value]);

  function apply() {
    lastTyped.current = box.current?.value.trim() ?? "";
    location.replace(linkWith({ contains: lastTyped.current, skip: null }));
  }

  function onInput() {
    clearTimeout(timer.current);
    timer.current = setTimeout(apply, TYPING_PAUSE_MILLIS);
  }

  return input({ ref: box, type: "search", class: "filter", placeholder: label, "aria-label": label, onInput });
}
