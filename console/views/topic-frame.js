// What a topic's two pages share: its name, its figures, its actions and the tabs between them.

import { recordsLink, topicLink } from "../core/address.js";
import { get, topicPath } from "../core/api.js";
import { useConsole } from "../core/context.js";
import { sentence } from "../core/format.js";
import { useLive } from "../core/live.js";
import { Fragment, h, useCallback } from "../core/preact.js";
import { sendRecord } from "../dialogs/send-record.js";
import { deleteTopic } from "../dialogs/topic.js";
import { actionButton, empty, pageHeader, pill } from "../ui/parts.js";
import { a, nav } from "../ui/tags.js";
import { RecordsPage } from "./records.js";
import { TopicPage } from "./topic.js";

/** @import { TopicSummaries, TopicSummary } from "../core/types.js" */

const PARENTS = [{ text: "Topics", href: "#/topics" }];

/** @param {{topic: string, tab: "overview" | "records", query: Record<string, string>}} props */
export function TopicFrame({ topic, tab, query }) {
  const { may, showDialog } = useConsole();
  const summary = useLive(useCallback((signal) => loadSummary(topic, signal), [topic]));

  if (summary.problem && !summary.problem.isTransient) {
    const reason = summary.problem.code === "topic_not_found"
      ? empty("No topic has this name", a({ href: "#/topics" }, "See all topics"))
      : empty("This topic cannot be shown", sentence(summary.problem.message));
    return h(Fragment, {}, pageHeader({ title: topic, parents: PARENTS }), reason);
  }

  const actions = [
    may.write && actionButton("Send a record", () => showDialog(sendRecord(topic)), { kind: "primary" }),
    may.manage && actionButton("Delete topic", () => showDialog(deleteTopic(topic)), { kind: "danger" }),
  ];
  return h(Fragment, {},
    pageHeader({ title: topic, parents: PARENTS, badges: summary.data && topicBadges(summary.data), actions }),
    nav({ class: "tabs", "aria-label": "Topic" },
      a({ href: topicLink(topic), "aria-current": tab === "overview" && "page" }, "Overview"),
      a({ href: recordsLink(topic), "aria-current": tab === "records" && "page" }, "Records")),
    tab === "records" ? h(RecordsPage, { topic, query }) : h(TopicPage, { topic, summary, query }));
}

/** @param {TopicSummary} topic */
export function topicBadges({ partitioned, compact }) {
  return [partitioned && pill("plain", "partitions"), " ", compact && pill("plain", "compacted")];
}

/** @param {string} topic @param {AbortSignal} signal @returns {Promise<TopicSummary | undefined>} */
async function loadSummary(topic, signal) {
  /** @type {TopicSummaries} */
  const { topics } = await get("/v1/topic-summaries", { topics: topic }, signal);
  const summary = topics.find(({ name }) => name === topic);
  // A list only leaves a topic out. The topic's own route fails with the reason.
  if (!summary) await get(topicPath(topic), {}, signal);
  return summary;
}
