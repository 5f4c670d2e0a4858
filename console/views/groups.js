// Every group, Kafka's too, by lag.

import { Fragment, h } from "../core/preact.js";
import { GroupList } from "../ui/group-list.js";
import { pageHeader, quiet } from "../ui/parts.js";

/** @import { PageProps } from "./routes.js" */

/** @param {PageProps} props */
export function GroupsPage({ query }) {
  return h(Fragment, {},
    pageHeader({ title: "Groups", badges: quiet("Lag is the number of records that a group has yet to commit.") }),
    h(GroupList, { query }));
}
