// Groups by lag, of every topic or of one.

import { countFrom, groupLink, topicLink } from "../core/address.js";
import { get } from "../core/api.js";
import { number } from "../core/format.js";
import { h, useMemo } from "../core/preact.js";
import { PAGE_ROWS, useRanking } from "../core/ranking.js";
import { liveView } from "./live-view.js";
import { FilterBox, Pager, SortedAt } from "./paging.js";
import { card, empty, foreign, lagFigure, pill } from "./parts.js";
import { dataTable } from "./table.js";
import { a } from "./tags.js";

/** @import { Source } from "../core/ranking.js" */
/** @import { GroupSummaries, GroupSummary } from "../core/types.js" */
/** @import { Column } from "./table.js" */

/** The most rows that the API gives at once. */
const MAX_LIMIT = 1000;

/** @param {{topic?: string, query: Record<string, string>}} props */
export function GroupList({ topic, query }) {
  const contains = query.contains ?? "";
  const skip = countFrom(query.skip);
  const source = useMemo(() => groupSource(topic, contains, skip), [topic, contains, skip]);
  const { live, sortAgain } = useRanking(source);

  const tools = [
    h(SortedAt, { listing: live.data, sortAgain }),
    !topic && h(FilterBox, { label: "Filter by group or topic", value: contains }),
  ];
  const nothing = contains
    ? empty("No group matches")
    : empty("No groups", "A group appears once a consumer polls as its member, or commits through Kafka.");
  const columns = COLUMNS.filter((column) => !topic || column.title !== "Topic");
  return card({ title: "Groups by lag", tools },
    liveView(live, ({ rows }) => (rows.length > 0 ? dataTable(rows, keyOf, columns) : nothing)),
    h(Pager, { parameter: "skip", skip, total: live.data?.total }));
}

/** @type {Column<GroupSummary>[]} */
const COLUMNS = [
  { title: "Group", kind: "wide", cell: nameCell },
  { title: "Topic", kind: "wide", cell: ({ topic }) => a({ href: topicLink(topic) }, topic) },
  { title: "Members", kind: "number", cell: ({ members }) => number(members) },
  { title: "Lag", kind: "number", cell: lagFigure },
];

/** @param {GroupSummary} group */
function nameCell(group) {
  const link = a({ href: keyOf(group), class: "name" }, foreign(group.name));
  return [link, group.kafka && [" ", pill("plain", "Kafka")]];
}

/** A group's address, which also tells it from every other. @param {GroupSummary} group */
function keyOf({ topic, name, kafka }) {
  return groupLink(topic, kafka ? `kafka:${name}` : name);
}

/** @param {string | undefined} topic @param {string} contains @param {number} skip @returns {Source<GroupSummary>} */
function groupSource(topic, contains, skip) {
  return {
    async list(signal) {
      /** @type {GroupSummaries} */
      const answer = await get("/v1/groups", { topics: topic, contains, skip, limit: PAGE_ROWS }, signal);
      return { rows: answer.groups, total: answer.total };
    },

    async refresh(rows, signal) {
      const topics = [...new Set(rows.map((row) => row.topic))].join(",");
      /** @type {GroupSummaries} */
      const answer = await get("/v1/groups", { topics, contains, limit: MAX_LIMIT }, signal);
      const current = new Map(answer.groups.map((group) => [keyOf(group), group]));
      const isCutShort = answer.total > answer.groups.length;
      // A row that the answer lacks has been deleted, unless there was no room for it. Then its lag is unknown.
      const left = rows.filter((row) => isCutShort || current.has(keyOf(row)));
      return left.map((row) => current.get(keyOf(row)) ?? { ...row, lag: 0, complete: false });
    },
  };
}
