// One group on one topic: its members and its positions.

import { recordsLink, topicLink } from "../core/address.js";
import { get, groupPath } from "../core/api.js";
import { useConsole } from "../core/context.js";
import { number, sentence } from "../core/format.js";
import { useLive } from "../core/live.js";
import { Fragment, h, useCallback } from "../core/preact.js";
import { ResetGroup, deleteGroup } from "../dialogs/group.js";
import { liveView } from "../ui/live-view.js";
import { pageOf } from "../ui/paging.js";
import { actionButton, callout, card, empty, figure, foreign, lagFigure, pageHeader, pill, tile } from "../ui/parts.js";
import { dataTable } from "../ui/table.js";
import { a, div, strong } from "../ui/tags.js";

/** @import { Loader } from "../core/live.js" */
/** @import { Group } from "../core/types.js" */

const KAFKA_PREFIX = "kafka:";

/** @param {{topic: string, group: string, query: Record<string, string>}} props */
export function GroupPage({ topic, group, query }) {
  const { may, showDialog } = useConsole();
  /** @type {Loader<Group>} */
  const load = useCallback(async (signal) => get(groupPath(topic, group), {}, signal), [topic, group]);
  const live = useLive(load);

  const isKafka = group.startsWith(KAFKA_PREFIX);
  const isLocked = isKafka && Boolean(live.data?.members.length);
  const actions = may.manage && live.data && !isLocked && [
    actionButton("Reset position", () => showDialog(h(ResetGroup, { topic, group }))),
    actionButton("Delete group", () => showDialog(deleteGroup(topic, group)), { kind: "danger" }),
  ];
  const header = pageHeader({
    title: foreign(isKafka ? group.slice(KAFKA_PREFIX.length) : group),
    parents: [{ text: "Groups", href: "#/groups" }, { text: topic, href: topicLink(topic) }],
    badges: isKafka && pill("plain", "Kafka"),
    actions,
  });
  if (live.problem?.status === 404) {
    return h(Fragment, {}, header, empty("No such group", sentence(live.problem.message)));
  }

  return h(Fragment, {}, header, liveView(live, (current) => [
    may.manage && isLocked && callout("plain", "A Kafka group can be reset or deleted only while it has no members."),
    !current.complete && callout("warn", "The end of a range could not be learnt, so the lag is a lower bound."),
    div({ class: "tiles" },
      tile("Lag", figure(current.lag, current.complete)),
      tile("Members", number(current.members.length))),
    positionsCard(topic, current, query),
    membersCard(current, query),
  ]));
}

/** @param {string} topic @param {Group} group @param {Record<string, string>} query */
function positionsCard(topic, { positions }, query) {
  const { rows, pager } = pageOf(positions, query, "positions");
  const table = dataTable(rows, (position) => position.range, [
    { title: "Range", kind: "wide", cell: ({ range }) => strong(`Range ${range}`) },
    { title: "Position", kind: "number", cell: ({ offset }) => number(offset) },
    { title: "End", kind: "number", cell: (position) => figure(position.end_offset, position.complete) },
    { title: "Lag", kind: "number", cell: lagFigure },
    {
      title: "Actions",
      kind: "buttons",
      cell: ({ range, offset }) => a({ href: recordsLink(topic, { start: "offset", range, offset }) }, "Next records"),
    },
  ]);
  return card({ title: "Positions" }, table, pager);
}

/** @param {Group} group @param {Record<string, string>} query */
function membersCard({ members, kafka }, query) {
  const { rows, pager } = pageOf(members, query, "members");
  const table = dataTable(rows, (member) => member.name, [
    { title: "Member", kind: "wide", cell: ({ name }) => foreign(name) },
    { title: "Ranges", kind: "wide", cell: ({ ranges }) => (kafka ? "not known" : ranges.join(", ") || "none") },
  ]);
  const nothing = empty("No members", "Nothing is reading as this group now.");
  return card({ title: "Members" }, members.length > 0 ? table : nothing, pager);
}
