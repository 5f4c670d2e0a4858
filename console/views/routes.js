// Which page an address leads to.

import { h } from "../core/preact.js";
import { empty, pageHeader } from "../ui/parts.js";
import { a } from "../ui/tags.js";
import { GroupPage } from "./group.js";
import { GroupsPage } from "./groups.js";
import { HistoryPage } from "./history.js";
import { NodesPage } from "./nodes.js";
import { OverviewPage } from "./overview.js";
import { TokensPage } from "./tokens.js";
import { TopicFrame } from "./topic-frame.js";
import { TopicsPage } from "./topics.js";

/** @import { FunctionComponent } from "preact" */
/** @import { Address } from "../core/address.js" */
/** @import { Rights } from "../core/context.js" */
/** @import { Child } from "../ui/tags.js" */

/** @typedef {{query: Record<string, string>}} PageProps */
/** @typedef {{text: string, href: string, view: FunctionComponent<PageProps>, needs?: keyof Rights}} Section */
/** @typedef {{section: string, title: string, page: Child}} Route */

/** @type {Section[]} */
const SECTIONS = [
  { text: "Overview", href: "#/", view: OverviewPage, needs: "seeCluster" },
  { text: "Topics", href: "#/topics", view: TopicsPage },
  { text: "Groups", href: "#/groups", view: GroupsPage },
  { text: "Nodes", href: "#/nodes", view: NodesPage, needs: "seeCluster" },
  { text: "History", href: "#/history", view: HistoryPage, needs: "seeCluster" },
  { text: "Tokens", href: "#/tokens", view: TokensPage, needs: "operate" },
];

/** @param {Rights} may */
export function sectionsFor(may) {
  return SECTIONS.filter(({ needs }) => !needs || may[needs]);
}

/** @param {Address} address @param {Rights} may @returns {Route} */
export function route({ steps, query }, may) {
  const [first, topic, part, group] = steps;
  if (steps.length <= 1) return sectionRoute(first, query, may);
  if (first !== "topics") return notFound();

  if (steps.length === 2) {
    return { section: "Topics", title: topic, page: h(TopicFrame, { topic, tab: "overview", query }) };
  }
  if (steps.length === 3 && part === "records") {
    return { section: "Topics", title: `Records of ${topic}`, page: h(TopicFrame, { topic, tab: "records", query }) };
  }
  if (steps.length === 4 && part === "groups") {
    return { section: "Groups", title: `${group} on ${topic}`, page: h(GroupPage, { topic, group, query }) };
  }
  return notFound();
}

/** @param {string | undefined} step @param {Record<string, string>} query @param {Rights} may @returns {Route} */
function sectionRoute(step, query, may) {
  const allowed = sectionsFor(may);
  const section = step === undefined ? allowed[0] : SECTIONS.find(({ href }) => href === `#/${step}`);
  if (!section) return notFound();
  if (!allowed.includes(section)) return deadEnd(section.text, "Your token may not see this page");
  return { section: section.text, title: section.text, page: h(section.view, { query }) };
}

function notFound() {
  return deadEnd("Not found", "No page has this address");
}

/** @param {string} title @param {string} reason @returns {Route} */
function deadEnd(title, reason) {
  const wayOut = a({ href: "#/" }, "Go to the first page");
  return { section: "", title, page: [pageHeader({ title }), empty(reason, wayOut)] };
}
