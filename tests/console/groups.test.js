// Groups, Waxwing's own and Kafka's.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";

import { withConsole } from "./fixture/browser.js";
import { Cluster, numbered } from "./fixture/cluster.js";
import { PATIENCE_MILLIS } from "./fixture/wait.js";

const LAG = "[data-tile=Lag] .figure";

test("groups are listed by lag, and a reset does exactly what its preview showed", async (t) => {
  const cluster = await Cluster.start(t);
  await withConsole(cluster.nodes[0], "#/groups", async (tab) => {
    await tab.sees(".empty", "No groups");
    await tab.inspect("groups-empty");
    for (const [topic, group, count] of [["audit", "archive", 3], ["orders", "billing", 20]]) {
      await cluster.createTopic(topic);
      await cluster.produce(topic, numbered(count));
      await cluster.createGroup(topic, group);
    }
    await cluster.call("POST", "/topics/orders/groups/billing/poll", { member: "<b>worker</b>", lease: "5m" });
    await tab.seesExactly("td .name", ["billing", "archive"]);
    await tab.inspect("groups");
    await tab.page.getByRole("searchbox").fill("AUD");
    await tab.seesExactly("td .name", ["archive"]);

    await tab.go("#/topics/orders/groups/billing");
    await tab.sees("[aria-label=Members]", "<b>worker</b>");
    await tab.inspect("group");
    await tab.act("Reset position", { target: "latest" });
    await tab.sees("dialog", "Records skipped: 20. Records replayed: 0.");
    await tab.inspect("reset-preview");
    await cluster.produce("orders", numbered(4));
    await tab.seesExactly(LAG, ["24"]);
    await tab.submit();
    await tab.seesExactly(LAG, ["4"]);

    await tab.act("Reset position", { target: "offset", offset: "15" });
    await tab.sees("dialog td", "replays 5");
    await tab.submit();
    await tab.seesExactly(LAG, ["9"]);

    await tab.act("Delete group");
    await tab.seesExactly("td .name", ["archive"]);
  });
});

test("a Kafka group of any name is shown, reset and deleted", async (t) => {
  const name = "<img src=x> a/b?c#d%20&é";
  const cluster = await Cluster.start(t, { kafka: true });
  await cluster.createTopic("orders", { partitions: 1 });
  await cluster.produce("orders", numbered(10));
  const consume = ["-b", cluster.nodes[0].kafka, "-X", "auto.offset.reset=earliest", "-e", "-G", name, "orders"];
  await promisify(execFile)("kcat", consume, { timeout: PATIENCE_MILLIS });

  await withConsole(cluster.nodes[0], "#/groups", async (tab) => {
    await tab.seesExactly("td .name", [name]);
    await tab.sees("tbody tr", /Kafka.*caught up/);
    await tab.page.locator("td .name").click();
    await tab.seesExactly("h1", [name]);
    await tab.seesExactly(LAG, ["0"]);
    assert.deepEqual(await tab.texts("main img"), []);

    await tab.act("Reset position");
    await tab.sees("dialog td", "replays 10");
    await tab.submit();
    await tab.seesExactly(LAG, ["10"]);
    await tab.act("Delete group");
    await tab.sees(".empty", "No groups");
  });
});
