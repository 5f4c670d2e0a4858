// What a refresh costs, many tabs, and the keyboard's focus.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withConsole } from "./fixture/browser.js";
import { Cluster, numbered } from "./fixture/cluster.js";
import { eventually } from "./fixture/wait.js";

const NAMES = "td .name";

function topicName(number) {
  return `topic-${String(number).padStart(3, "0")}`;
}

/** Each has a group, and as many records as its number. */
async function createTopics(cluster, first, end) {
  for (let start = first; start < end; start += 20) {
    await Promise.all(Array.from({ length: 20 }, async (_, index) => {
      const topic = topicName(start + index);
      await cluster.createTopic(topic);
      await cluster.createGroup(topic, "readers");
      await cluster.produce(topic, numbered(start + index + 1));
    }));
  }
}

/** The size of the answer to each request that a page repeats, by its path and the names of its parameters. */
async function costOfRefresh(tab, address, selector, paths) {
  await tab.go(address);
  await tab.sees(selector);
  const answers = new Map();
  function note(response) {
    const url = new URL(response.url());
    answers.set(`${url.pathname}?${[...url.searchParams.keys()]}`, response);
  }
  tab.page.on("response", note);
  await Promise.all(["/v1/cluster", ...paths].map((path) => tab.refreshes(path)));
  tab.page.off("response", note);

  const cost = {};
  for (const [request, response] of answers) cost[request] = (await response.body()).length;
  return cost;
}

test("a refresh costs the same with many topics as with one page of them", async (t) => {
  const cluster = await Cluster.start(t);
  await createTopics(cluster, 0, 60);
  await withConsole(cluster.nodes[0], "", async (tab) => {
    async function costs() {
      const summaries = "/v1/topic-summaries";
      const ofTopic = [summaries, "/v1/groups", "/v1/topics/topic-001", "/v1/topics/topic-001/segments"];
      return [
        await costOfRefresh(tab, "#/topics", NAMES, [summaries]),
        await costOfRefresh(tab, "#/topics/topic-001", "[aria-label=Segments] td", ofTopic),
        await costOfRefresh(tab, "#/topics?sort=records", "[aria-label='All topics'] td", [summaries]),
        await costOfRefresh(tab, "#/groups", "[aria-label='Groups by lag'] td", ["/v1/groups"]),
      ];
    }

    const few = await costs();
    await tab.go("#/nodes");
    await createTopics(cluster, 60, 300);
    const many = await costs();
    for (const [page, cost] of many.entries()) {
      assert.deepEqual(Object.keys(cost).sort(), Object.keys(few[page]).sort());
      for (const [request, bytes] of Object.entries(cost)) {
        assert.ok(bytes < few[page][request] * 1.2, `${request} grew from ${few[page][request]} to ${bytes} bytes`);
      }
    }
    // A ranking is refreshed by naming its rows, and not by asking about every topic again.
    assert.ok("/v1/topic-summaries?topics" in many[2]);
    assert.ok("/v1/groups?topics,limit" in many[3]);

    await tab.go("#/topics?sort=records");
    await tab.seesExactly(`tr:first-child ${NAMES}`, ["topic-299"]);
    await cluster.produce("topic-290", numbered(1000));
    await tab.sees("td[data-title=Records]", "1,291");
    assert.equal((await tab.texts(NAMES))[0], "topic-299");
    await tab.press("Sort again");
    await tab.seesExactly(`tr:first-child ${NAMES}`, ["topic-290"]);
    await tab.press("Next");
    await tab.sees(".pager", "51–100 of 300");
    await tab.seesExactly(`tr:first-child ${NAMES}`, ["topic-249"]);
    await tab.page.getByRole("searchbox").fill("C-12");
    await tab.sees(".page-title", "10 topics");
    assert.match(tab.page.url(), /#\/topics\?sort=records&contains=C-12$/);
    await tab.inspect("topics");
  });
});

test("more tabs than the browser has connections all tail and act", async (t) => {
  const cluster = await Cluster.start(t);
  await cluster.createTopic("orders");
  await withConsole(cluster.nodes[0], "#/topics/orders/records", async (first) => {
    const tabs = [first];
    while (tabs.length < 7) tabs.push(await first.another("#/topics/orders/records"));
    for (const tab of tabs) await tab.sees(".pill", "Live");
    await tabs.at(-1).act("Send a record", { value: "to every tab" });
    for (const tab of tabs) await tab.sees(".records", "to every tab");
  });
});

test("a hidden tab asks for nothing, and is stale on its return until it is answered", async (t) => {
  const cluster = await Cluster.start(t);
  await withConsole(cluster.nodes[0], "", async (tab) => {
    // A headless browser's tabs are all visible.
    const setHidden = (value) => tab.page.evaluate((hidden) => {
      Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);

    await tab.sees("#health", "Healthy");
    await setHidden(true);
    await tab.sees("#health", "No answer");
    const requests = [];
    tab.page.on("request", (request) => requests.push(request.url()));
    await tab.sees("#health", /No answer for ([6-9]|\d\d) s/);
    assert.deepEqual(requests, []);

    const answer = await tab.holdAnswers(/\/v1\/cluster$/);
    await setHidden(false);
    await answer.arrived;
    await tab.sees(".stale-note");
    answer.release();
    await tab.sees("#health", "Healthy");
  });
});

test("the keyboard's focus, and what was typed, outlast refreshes", async (t) => {
  const cluster = await Cluster.start(t);
  const longName = "m".repeat(249);
  await cluster.createTopic(longName);
  await withConsole(cluster.nodes[0], "#/topics", async (tab) => {
    const { page } = tab;
    const focused = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

    await page.locator(NAMES).focus();
    await cluster.createTopic("above");
    await tab.seesExactly(NAMES, ["above", longName]);
    assert.equal(await focused(), longName);
    await tab.inspect("topics-long-name");

    await page.keyboard.press("Enter");
    await (await tab.button("Seal range 0")).focus();
    await cluster.produce(longName, numbered(3));
    await tab.sees("[aria-label=Ranges] td[data-title=Records]", "3");
    assert.equal(await focused(), "Seal range 0");
    await page.keyboard.press("Enter");
    await tab.sees("dialog");
    await page.keyboard.press("Escape");
    await eventually(async () => assert.equal(await focused(), "Seal range 0"));
    await tab.inspect("topic-long-name");

    await tab.go(`#/topics/${longName}/records`);
    await tab.fill({ start: "offset", text: "half typed" });
    await (await tab.button("Open record 0:1")).focus();
    await cluster.produce(longName, [{ value: "newer" }]);
    await tab.sees(".records", "newer");
    assert.equal(await focused(), "Open record 0:1");
    assert.equal(await page.inputValue("[name=text]"), "half typed");
    assert.equal(await page.inputValue("[name=start]"), "offset");
  });
});
