// The list of topics, filtered and sorted by the node, a page at a time.

import { countFrom, linkWith, recordsLink, topicLink } from "../core/address.js";
import { get } from "../core/api.js";
import { useConsole } from "../core/context.js";
import { counted, number, size } from "../core/format.js";
import { Fragment, h, useMemo } from "../core/preact.js";
import { PAGE_ROWS, useRanking } from "../core/ranking.js";
import { createTopic } from "../dialogs/topic.js";
import { choiceField } from "../ui/fields.js";
import { liveView } from "../ui/live-view.js";
import { FilterBox, Pager, SortedAt } from "../ui/paging.js";
import { actionButton, card, empty, figure, pageHeader, quiet } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { a } from "../ui/tags.js";
import { topicBadges } from "./topic-frame.js";

/** @import { Source } from "../core/ranking.js" */
/** @import { TopicSummaries, TopicSummary } from "../core/types.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { PageProps } from "./routes.js" */

const SORTS = { name: "Name", records: "Most records", bytes: "Largest" };

/** @type {Column<TopicSummary>[]} */
const COLUMNS = [
  {
    title: "Topic",
    kind: "wide",
    cell: (topic) => [a({ href: topicLink(topic.name), class: "name" }, topic.name), " ", topicBadges(topic)],
  },
  { title: "Ranges", kind: "number", cell: ({ ranges }) => number(ranges) },
  { title: "Replicas", kind: "number", cell: ({ replicas }) => replicas },
  { title: "Groups", kind: "number", cell: ({ groups }) => number(groups) },
  { title: "Records", kind: "number", cell: ({ records, complete }) => figure(records, complete) },
  { title: "Size", kind: "number", cell: ({ bytes, complete }) => figure(bytes, complete, size) },
  {
    title: "Actions",
    kind: "buttons",
    cell: ({ name }) => a({ href: recordsLink(name), "aria-label": `Browse ${name}` }, "Browse"),
  },
];

/** @param {PageProps} props */
export function TopicsPage({ query }) {
  const { access, may, showDialog } = useConsole();
  const contains = query.contains ?? "";
  const sort = Object.hasOwn(SORTS, query.sort) ? query.sort : "name";
  const skip = countFrom(query.skip);
  const source = useMemo(() => topicSource(contains, sort, skip), [contains, sort, skip]);
  const { live, sortAgain } = useRanking(source);

  /** @param {string} chosen */
  function onChoose(chosen) {
    location.replace(linkWith({ sort: chosen, skip: null }));
  }

  const create = actionButton("New topic", () => showDialog(createTopic(access.prefix)), { kind: "primary" });
  const tools = [
    h(SortedAt, { listing: live.data, sortAgain }),
    choiceField("Sort by", { name: "sort", chosen: sort, choices: SORTS, onChoose }),
    h(FilterBox, { label: "Filter by name", value: contains }),
  ];
  const advice = may.manage && "A topic is a named log of records. Make one with New topic.";
  const nothing = contains || skip > 0 ? empty("No topic matches") : empty("No topics yet", advice);
  const count = live.data && quiet(counted(live.data.total, "topic"));

  return h(Fragment, {},
    pageHeader({ title: "Topics", badges: count, actions: may.manage && create }),
    card({ title: contains ? "Matching topics" : "All topics", tools },
      liveView(live, ({ rows }) => (rows.length > 0 ? dataTable(rows, (topic) => topic.name, COLUMNS) : nothing)),
      h(Pager, { parameter: "skip", skip, total: live.data?.total })));
}

/** @param {string} contains @param {string} sort @param {number} skip @returns {Source<TopicSummary>} */
function topicSource(contains, sort, skip) {
  /** @param {AbortSignal} signal */
  async function list(signal) {
    /** @type {TopicSummaries} */
    const answer = await get("/v1/topic-summaries", { contains, sort, skip, limit: PAGE_ROWS }, signal);
    return { rows: answer.topics, total: answer.total };
  }
  return sort === "name" ? { list } : { list, refresh };
}

/** @param {TopicSummary[]} rows @param {AbortSignal} signal */
async function refresh(rows, signal) {
  const names = rows.map((row) => row.name);
  /** @type {TopicSummaries} */
  const { topics } = await get("/v1/topic-summaries", { topics: names.join(",") }, signal);
  return topics.toSorted((one, other) => names.indexOf(one.name) - names.indexOf(other.name));
}
