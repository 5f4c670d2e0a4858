// The overview, the nodes and the history, through a failover and the operators' actions.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withConsole } from "./fixture/browser.js";
import { Cluster, numbered } from "./fixture/cluster.js";
import { eventually } from "./fixture/wait.js";

test("a failover shows as it happens, and is there for someone who comes later", async (t) => {
  const cluster = await Cluster.start(t, { size: 3 });
  await cluster.createTopic("orders", { ranges: 3 });
  await withConsole(cluster.nodes[0], "", async (tab) => {
    await tab.sees("#health", "Healthy");
    await eventually(async () => {
      await cluster.produce("orders", numbered(50));
      assert.match(String(await tab.texts("[data-tile$=written] .figure")), /^[1-9][\d,]*\/s$/);
    });
    await tab.sees("[data-tile^=Append] .figure", /\d ms/);
    await tab.inspect("overview");
    const tail = await tab.another("#/topics/orders/records");
    await tail.sees(".pill", "Live");

    const { node, range } = await cluster.primaryElsewhere("orders");
    await node.kill();
    await tab.sees("#health", "1 node down");
    await tab.sees("[aria-label='What happened'] .pill", "failover");
    await tab.sees("[data-tile=Stored]", "at least");
    await tab.sees("[data-tile$=written]", "not every node reports");
    await cluster.produce("orders", [{ value: "after the failover" }], `?range=${range}`);
    await tail.sees(".records", "after the failover");
    await tail.page.close();
    await tab.inspect("overview-failover");
    await tab.go("#/nodes");
    await tab.sees("[aria-label=Members] tr", new RegExp(`^${node.name}.*down.*unknown`));
    await tab.inspect("nodes");

    node.start();
    await tab.sees("#health", "Healthy");
  });

  await withConsole(cluster.nodes[1], "#/history", async (tab) => {
    await tab.sees(".events li", /failover.*orders/);
    await tab.inspect("history");
  });
});

test("a node is drained and removed, and a rebalance runs", async (t) => {
  const cluster = await Cluster.start(t, { size: 3 });
  await cluster.createTopic("orders", { ranges: 3 });
  await cluster.produce("orders", numbered(100));
  await withConsole(cluster.nodes[0], "#/nodes", async (tab) => {
    await tab.act("Drain n3");
    await tab.sees("dialog [role=alert]", "orders");
    await cluster.call("PATCH", "/topics/orders", { replicas: 2 });
    await tab.submit();
    await tab.sees("[aria-label=Members] .pill", "draining");
    await tab.act("Cancel drain n3");
    await tab.seesExactly("[aria-label=Members] .pill", ["up", "up", "up"]);

    await tab.act("Rebalance");
    await tab.sees(".notice", "The rebalance has started");
    await tab.sees("[aria-label=Cluster]", "not running");

    await tab.act("Drain n3");
    await tab.sees("[aria-label=Members]", "drained, and can be removed");
    await tab.act("Remove n3", { confirmation: "n3" });
    await tab.seesExactly("[aria-label=Members] td strong", ["n1", "n2"]);
    await tab.go("#/history");
    await tab.sees(".events li", /operator.*n3/);
  });
});

test("a cluster of format 1 can be browsed, and has a history once its format is raised", async (t) => {
  const cluster = await Cluster.startAtFormat1(t);
  await withConsole(cluster.nodes[0], "#/topics/orders/records", async (tab) => {
    await tab.sees(".records", "before the split");
    await tab.go("#/history");
    await tab.sees(".empty", "keeps no history");
    await tab.go("#/nodes");
    await tab.sees(".callout", "Every node is ready for format 2");
    await tab.act("Raise the format");
    await tab.sees(".notice", "The cluster has format 2");
    await cluster.createTopic("later");
    await tab.go("#/history");
    await tab.sees(".events li", "later");
  });
});
