// A topic's records: the filters, the list that they give, and the tail.

import { recordsLink } from "../core/address.js";
import { useConsole } from "../core/context.js";
import { clock, counted, sentence } from "../core/format.js";
import { useLive } from "../core/live.js";
import { Fragment, h, useCallback, useEffect, useMemo, useState } from "../core/preact.js";
import { RecordDialog } from "../dialogs/record.js";
import { keyOf, preview, valueOf } from "../records/content.js";
import { Feed } from "../records/feed.js";
import { Search, filtersFrom } from "../records/search.js";
import { staleNote } from "../ui/live-view.js";
import { actionButton, callout, card, empty, pill, quiet } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { button, code, div, p, span, time } from "../ui/tags.js";
import { RecordFilters } from "./record-filters.js";

/** @import { Console } from "../core/context.js" */
/** @import { Live } from "../core/live.js" */
/** @import { StoredRecord } from "../core/types.js" */
/** @import { Content } from "../records/content.js" */
/** @import { Filters } from "../records/search.js" */

const KEY_PREVIEW = 60;
const VALUE_PREVIEW = 200;

/** @param {{topic: string, query: Record<string, string>}} props */
export function RecordsPage({ topic, query }) {
  const filters = filtersFrom(query);
  const link = recordsLink(topic, filters);
  const [round, setRound] = useState(0);
  const restart = () => setRound(round + 1);

  /** @param {Filters} chosen */
  function onSearch(chosen) {
    const next = recordsLink(topic, chosen);
    if (next === link) restart();
    else location.assign(next);
  }

  return h(Fragment, {},
    h(RecordFilters, { filters, onSearch }),
    h(RecordList, { key: `${round} ${link}`, topic, filters, restart }));
}

/** A feed that lasts as long as the component. @param {string} topic @param {Filters} filters */
function useFeed(topic, filters) {
  const [, setVersion] = useState(0);
  const stop = useMemo(() => new AbortController(), []);
  const feed = useMemo(() => {
    const redraw = () => setVersion((version) => version + 1);
    return new Feed(new Search(topic, filters, stop.signal), redraw);
  }, []);
  useEffect(() => {
    feed.readOn();
    return () => stop.abort();
  }, []);
  return feed;
}

/** @param {{topic: string, filters: Filters, restart: () => void}} props */
function RecordList({ topic, filters, restart }) {
  const context = useConsole();
  const feed = useFeed(topic, filters);
  const [isPaused, setPaused] = useState(false);
  const follow = useCallback(async (/** @type {AbortSignal} */ signal) => {
    await feed.follow(signal);
    return true;
  }, [isPaused, feed.isReading]);
  const tail = useLive(follow, { isPaused: isPaused || !feed.tail || feed.isReading });

  function readOn() {
    // New records would push the older ones out of the list again.
    if (feed.rows.length > 0) setPaused(true);
    feed.readOn();
  }

  const tools = feed.tail
    ? [tailState(tail, isPaused), actionButton(isPaused ? "Resume" : "Pause", () => setPaused(!isPaused))]
    : feed.hasLostTop && actionButton("Start again", restart);
  const warnings = [...feed.search.warnings, feed.tail?.skipNote].filter(Boolean);
  return card({ title: "Records", tools },
    tail.isStale && staleNote(tail),
    warnings.map((warning) => callout("warn", warning)),
    feed.rows.length > 0 ? recordTable(topic, feed.rows, tail.isStale, context) : nothingFound(feed),
    div({ role: "alert" }, feed.problem && callout("bad", sentence(feed.problem.message))),
    div({ class: "pager" }, span({ class: "quiet coverage" }, coverageOf(feed)), readOnButton(feed, readOn)));
}

/** @param {Live<boolean>} tail @param {boolean} isPaused */
function tailState(tail, isPaused) {
  if (isPaused) return pill("plain", "Paused");
  if (tail.isStale || tail.problem) return pill("bad", "Not live");
  return tail.data ? pill("good", "Live") : pill("plain", "Connecting");
}

/** @param {Feed} feed */
function nothingFound({ reader, isReading, problem, search }) {
  if (problem) return null;
  if (!reader || isReading) return p({ class: "empty" }, "Reading…");
  if (search.warnings.length > 0) return empty("No records could be shown");
  const { key, text, start } = search.filters;
  if (key || text) return empty("No match in what was searched");
  if (start !== "newest" || reader.canGoOn) return empty("No records here");
  return empty("No records yet", "New ones appear here as they are stored.");
}

/** @param {Feed} feed */
function coverageOf({ reader, rows, hasLostTop }) {
  if (!reader) return "";
  const shown = hasLostTop ? `only the last ${rows.length} found` : counted(rows.length, "record");
  return `Showing ${shown}. ${reader.coverage()}`;
}

/** @param {Feed} feed @param {() => void} readOn */
function readOnButton({ reader, problem, isReading, search }, readOn) {
  let text = search.filters.start === "newest" ? "Read older" : "Read on";
  if (search.filters.text) text = "Search further";
  if (problem) text = "Try again";
  if (isReading) text = "Reading…";
  const isIdle = isReading || reader?.canGoOn === false;
  return button({ type: "button", class: "small", "aria-disabled": isIdle, onClick: () => isIdle || readOn() }, text);
}

/** @param {string} topic @param {StoredRecord[]} rows @param {boolean} isStale @param {Console} context */
function recordTable(topic, rows, isStale, { showDialog }) {
  /** @param {StoredRecord} record */
  function openButton(record) {
    const place = `${record.range}:${record.offset}`;
    const onClick = () => showDialog(h(RecordDialog, { topic, record }));
    return button({ type: "button", class: "link", "aria-label": `Open record ${place}`, onClick }, place);
  }

  const classes = isStale ? "records stale" : "records";
  return div({ class: classes }, dataTable(rows, ({ range, offset }) => `${range}:${offset}`, [
    { title: "Range:offset", cell: openButton },
    { title: "Appended", cell: ({ append_time: at }) => time({ dateTime: at, title: at }, clock(at)) },
    { title: "Key", cell: (record) => contentCell(keyOf(record), KEY_PREVIEW, "none") },
    { title: "Value", kind: "wide", cell: (record) => contentCell(valueOf(record), VALUE_PREVIEW, "tombstone") },
  ]));
}

/** @param {Content} content @param {number} length @param {string} absent */
function contentCell(content, length, absent) {
  if (content.base64 !== undefined) return [pill("plain", "bytes"), " ", code(preview(content, length))];
  if (content.text === undefined) return quiet(absent);
  return content.text === "" ? quiet("empty") : code(preview(content, length));
}
