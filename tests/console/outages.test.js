// In an outage, nothing unknown or old may be shown as fine.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withConsole } from "./fixture/browser.js";
import { Cluster, numbered } from "./fixture/cluster.js";

const LOWER_BOUND = /^(unknown|at least [1-9].*)$/;

test("with a range blocked, counts are lower bounds and no group is caught up", async (t) => {
  const cluster = await Cluster.start(t, { size: 3 });
  await cluster.createTopic("orders", { ranges: 3, replicas: 1 });
  const { node, range } = await cluster.primaryElsewhere("orders");
  await cluster.createGroup("orders", "billing");
  await cluster.produce("orders", [{ value: "out of reach" }], `?range=${range}`);
  await node.kill();

  await withConsole(cluster.nodes[0], "", async (tab) => {
    await tab.sees("#health", "1 range blocked");
    await tab.sees("[aria-label='Blocked ranges']", new RegExp(`orders range ${range}.*${node.name}`));
    await tab.go("#/topics");
    await tab.sees("td[data-title=Records]", LOWER_BOUND);
    await tab.sees("td[data-title=Size]", LOWER_BOUND);
    await tab.go("#/groups");
    await tab.sees("td[data-title=Lag]", LOWER_BOUND);
    await tab.go("#/topics/orders/groups/billing");
    await tab.sees("[data-tile=Lag] .figure", LOWER_BOUND);
    await tab.go("#/topics/orders");
    await tab.sees("[data-tile=Records] .figure", LOWER_BOUND);
    await tab.sees("[aria-label=Ranges] .pill", "blocked");
    await tab.sees("[aria-label=Segments] .pill", "blocked");
    await tab.inspect("topic-blocked");

    await tab.go("#/topics/orders/records");
    await tab.sees(".callout", "newest records may be missing");
    assert.doesNotMatch(String(await tab.texts("main")), /No records yet|no older ones/);
    node.start();
    await tab.sees("#health", "Healthy");
    await tab.sees(".records", "out of reach");
    await tab.seesExactly(".callout", []);
  });
});

test("a frozen node's data is marked stale while its requests still hang", async (t) => {
  const cluster = await Cluster.start(t, { size: 3 });
  const [node, other] = cluster.nodes;
  await cluster.createTopic("orders");
  await withConsole(node, "", async (tab) => {
    const tail = await tab.another("#/topics/orders/records");
    await tail.sees(".pill", "Live");
    await tab.sees("#health", "Healthy");
    await tab.sees("[aria-label='What happened'] :is(li, .empty strong)");
    // With no time limit on its requests, only the age of its data can tell the page.
    await tab.page.evaluate(() => {
      AbortSignal.timeout = () => new AbortController().signal;
    });
    await tab.refreshes("/v1/cluster");

    node.freeze();
    await tab.sees("#health", /No answer for \d+ s/);
    await tab.sees(".stale-note", /last updated \d+ s ago/);
    await tab.seesExactly(".live:not(.stale)", []);
    assert.doesNotMatch(String(await tab.texts("body")), /Healthy|Every node answers/);
    await tab.sees(`[role=alert] a[href^='${other.url}']`, other.name);
    await tab.inspect("overview-stale");
    await tail.sees(".pill", "Not live");

    await tail.act("Send a record", { value: "in doubt" });
    await tail.sees("dialog [role=status]", "Waiting");
    await node.kill();
    await tail.sees("dialog [role=alert]", "The outcome is unknown");
    node.start();
    await tab.sees("#health", "Healthy");
    await tab.seesExactly(".stale", []);
    await tail.sees(".pill", "Live");
  });
});

test("a node that is cut off says so, and does not pass for healthy", async (t) => {
  const cluster = await Cluster.start(t, { size: 3, proxied: true });
  const [majority, , minority] = cluster.nodes;
  await cluster.createTopic("orders");
  await cluster.createGroup("orders", "billing");
  await withConsole(minority, "", async (tab) => {
    const groups = await tab.another("#/groups");
    await groups.sees("td", "caught up");
    await tab.sees("#health", "Healthy");

    cluster.proxy.isolate(minority);
    await cluster.produce("orders", numbered(5), "?producer=test&seq=1&timeout=60s");
    await tab.sees("#health", "No leader");
    await tab.sees(`[role=alert] a[href^='${majority.url}']`, majority.name);
    await tab.sees("[aria-label=Nodes] .pill", "unreachable");
    await tab.sees("[aria-label='What happened']", "may be behind");
    await tab.inspect("overview-cut-off");
    await groups.seesExactly(".live:not(.stale) .pill.good", []);
    await tab.go("#/nodes");
    await tab.sees("[aria-label=Cluster]", "Under-replicated segmentsunknown");
    await withConsole(majority, "", (far) => far.sees("#health", "1 node down"));

    cluster.proxy.restore();
    await tab.sees("#health", "Healthy");
    await groups.seesExactly("td[data-title=Lag]", ["5"]);
  });
});

test("a full disk is named, and a record that it refuses is known not to be stored", async (t) => {
  const cluster = await Cluster.start(t, { smallDisks: true });
  const [node] = cluster.nodes;
  await cluster.createTopic("orders");
  await cluster.produce("orders", [{ value: "before" }]);
  await withConsole(node, "#/nodes", async (tab) => {
    await tab.sees("#health", "Healthy");
    node.fillDisk();
    await tab.sees("#health", "1 node in trouble");
    await tab.sees("[aria-label=Members]", "Its disk is full");
    await tab.inspect("nodes-full-disk");

    await tab.go("#/topics/orders/records");
    await tab.sees(".records", "before");
    await tab.act("Send a record", { value: "after" });
    await tab.sees("dialog [role=alert]", /disk is full.*Nothing was stored/);
    node.freeDisk();
    await tab.sees("#health", "Healthy");
    await tab.submit();
    await tab.seesExactly(".records td:last-child", ["after", "before"]);
  });
});
