// The pages of topics, and the rules that every action keeps.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withConsole } from "./fixture/browser.js";
import { Cluster, numbered } from "./fixture/cluster.js";

test("a topic is made, changed, split, merged and deleted, and each step says what it did", async (t) => {
  const cluster = await Cluster.start(t);
  await withConsole(cluster.nodes[0], "#/topics", async (tab) => {
    await tab.sees(".empty", "No topics yet");
    await tab.inspect("topics-empty");
    await tab.act("New topic", { topic: "no spaces" });
    await tab.sees("dialog [role=alert]", "is not a topic name");
    await tab.inspect("new-topic");
    await tab.submit({ topic: "orders" });
    await tab.sees(".notice", "Created orders.");
    await tab.sees("h1", "orders");

    await tab.sees("[aria-label=Settings]", "no limit");
    await tab.press("Change settings");
    await tab.inspect("settings");
    await tab.submit({ retention_age: "7d", retention_bytes: "1GiB", replicas: "1" });
    await tab.sees("[aria-label=Settings]", "7d");
    await tab.act("Change settings", { retention_age: "" });
    await tab.sees("[aria-label=Settings]", "Retention by ageno limit");
    const { settings } = await cluster.call("GET", "/topics/orders");
    assert.deepEqual([settings.retention_age, settings.retention_bytes, settings.replicas], [null, 2 ** 30, 1]);

    await cluster.produce("orders", numbered(30));
    await tab.act("Split range 0");
    await tab.sees("[aria-label=Ranges]", "Range 2 from 0");
    await cluster.produce("orders", numbered(12));
    await tab.seesExactly("[data-tile=Records] .figure", ["42"]);
    await tab.act("Merge range 1");
    await tab.sees("[aria-label=Ranges]", "Range 3 from 1 and 2");
    await tab.seesExactly("[data-tile=Records] .figure", ["42"]);
    await cluster.createGroup("orders", "billing");
    await tab.sees("[aria-label='Groups by lag']", "billing");
    await tab.inspect("topic");

    await tab.act("Delete topic", { confirmation: "order" });
    await tab.sees("dialog [role=alert]", "does not match");
    await tab.submit({ confirmation: "orders" });
    await tab.sees(".notice", "Deleted orders.");
    await tab.sees(".empty", "No topics yet");
  });
});

test("an address leads to what it names, or says that there is no such thing", async (t) => {
  const cluster = await Cluster.start(t);
  await cluster.createTopic("first");
  await cluster.createTopic("fixed", { partitions: 2 });
  await withConsole(cluster.nodes[0], "#fixed", async (tab) => {
    await tab.sees("h1", "fixed");
    await tab.seesExactly("[aria-label=Ranges] button", ["Seal", "Seal"]);
    for (const address of ["#missing", "#/topics/missing/records"]) {
      await tab.go(address);
      await tab.sees(".empty", "No topic has this name");
      assert.deepEqual(await tab.texts("main button"), []);
    }
    await tab.inspect("no-such-topic");
    await tab.go("#/topics/first/groups/missing");
    await tab.sees(".empty", "No such group");
    await tab.go("#/topics/%E0%2F..");
    await tab.sees(".empty", "is not a topic name");
    await tab.go("#/nowhere");
    await tab.sees(".empty", "No page has this address");
  });
});

test("an action goes to the topic of its page, and a late answer does not change the page", async (t) => {
  const cluster = await Cluster.start(t);
  for (const topic of ["one", "two"]) await cluster.createTopic(topic);
  await cluster.produce("one", numbered(7));
  await withConsole(cluster.nodes[0], "#/topics/one", async (tab) => {
    await tab.seesExactly("[data-tile=Records] .figure", ["7"]);
    await tab.press("Send a record");
    const reads = await tab.holdAnswers(/topic-summaries\?topics=one/);
    await reads.arrived;
    await tab.go("#/topics/two");
    await tab.seesExactly("dialog", []);
    await tab.act("Send a record", { value: "for two" });
    await tab.sees(".notice", "Stored in two, at offset 0");
    reads.release();
    await tab.refreshes("/v1/topic-summaries");
    assert.deepEqual(await tab.texts("[data-tile=Records] .figure"), ["1"]);
    assert.deepEqual(await cluster.values("two"), ["for two"]);
    assert.equal((await cluster.values("one")).length, 7);

    await tab.go("#/topics");
    const creation = await tab.holdAnswers(/\/v1\/topics\/three$/);
    await tab.act("New topic", { topic: "three" });
    await tab.sees("dialog [role=status]", "Waiting for the cluster");
    await tab.go("#/groups");
    await tab.sees("h1", "Groups");
    creation.release();
    await tab.sees(".notice", "Created three.");
    assert.deepEqual(await tab.texts("h1"), ["Groups"]);
  });
});

test("an action runs once, however it is clicked", async (t) => {
  const cluster = await Cluster.start(t);
  await cluster.createTopic("orders");
  await withConsole(cluster.nodes[0], "#/topics/orders", async (tab) => {
    const { mouse, keyboard } = tab.page;
    const posts = [];
    tab.page.on("request", (request) => request.method() === "POST" && posts.push(request.url()));

    const sending = await tab.holdAnswers(/\/records$/);
    await tab.press("Send a record");
    await tab.fill({ value: "once" });
    await (await tab.button("Send")).dblclick();
    await sending.arrived;
    await keyboard.press("Enter");
    sending.release();
    await tab.sees(".notice", "Stored in orders");

    // The action ends between the two clicks, and the second lands on the row that has replaced the first one's.
    await tab.act("Split range 0");
    await tab.sees("[aria-label=Ranges]", "Range 2 from 0");
    await (await tab.button("Split range 1")).hover();
    await mouse.down({ clickCount: 2 });
    await mouse.up({ clickCount: 2 });
    await tab.refreshes("/v1/topics/orders");

    assert.deepEqual(await tab.texts("dialog"), []);
    assert.equal(posts.length, 2);
    assert.deepEqual(await cluster.values("orders"), ["once"]);
  });
});

test("a page of segments says how many there are, and leads to the older ones", async (t) => {
  const cluster = await Cluster.start(t);
  await cluster.createTopic("orders");
  for (let sealed = 0; sealed < 24; sealed += 1) {
    await cluster.produce("orders", numbered(1));
    await cluster.call("POST", "/topics/orders/ranges/0/seal");
  }
  await withConsole(cluster.nodes[0], "#/topics/orders", async (tab) => {
    await tab.sees("[aria-label=Segments]", "The newest 20 of 25 segments");
    await tab.sees("[aria-label=Segments] tbody tr:first-child", "active");
    await tab.press("Older");
    await tab.sees("[aria-label=Segments]", "5 older ones of 25 segments");
    await cluster.produce("orders", numbered(1));
    await tab.act("Seal range 0");
    await tab.sees("[aria-label=Segments]", "of 26 segments");
  });
});
