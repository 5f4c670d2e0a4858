// Browsing, searching and tailing records.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { withConsole } from "./fixture/browser.js";
import { Cluster, numbered } from "./fixture/cluster.js";
import { eventually } from "./fixture/wait.js";

const VALUES = ".records td:last-child";
const FIRST_VALUE = ".records tr:first-child td:last-child";
const MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>';

async function show(tab, filters) {
  await tab.fill(filters);
  await tab.press("Show");
}

/** How many steps that takes depends on the machine's speed. */
function readToTheStart(tab, buttonName) {
  return eventually(async () => {
    await (await tab.button(buttonName)).click({ force: true, timeout: 1000 });
    assert.match(String(await tab.texts(".coverage")), /no older ones/);
  });
}

test("records are found from the end, a time, an offset, by key and by text", async (t) => {
  const cluster = await Cluster.start(t);
  await cluster.createTopic("orders");
  await cluster.produce("orders", [{ key: "rare", value: "a Needle" }]);
  await cluster.produce("orders", numbered(44_999, 1));
  const { records: [last] } = await cluster.call("GET", "/topics/orders/records?range=0&offset=44999");
  const time = Math.floor(Date.parse(last.append_time) / 1000) * 1000 + 1000;
  await eventually(() => assert.ok(Date.now() > time));
  await cluster.produce("orders", [{ key: "rare", value: "the last" }]);

  await withConsole(cluster.nodes[0], "#/topics/orders/records", async (tab) => {
    await tab.seesExactly(FIRST_VALUE, ["the last"]);
    await tab.sees(".coverage", /Showing 100 records.*There are older ones/);
    await tab.press("Read older");
    await tab.sees(".coverage", "Showing 200 records");
    assert.equal((await tab.texts(VALUES)).at(-1), "record 44801");

    await show(tab, { text: "needle" });
    await tab.sees(".coverage", /Showing 0 records. Searched [\d,]+ records.*There are older ones/);
    await readToTheStart(tab, "Search further");
    assert.deepEqual(await tab.texts(VALUES), ["a Needle"]);
    await tab.sees(".coverage", /Searched 45,001 records.*no older ones/);

    await show(tab, { text: "", key: "rare" });
    await tab.seesExactly(VALUES, ["a Needle", "the last"]);
    await tab.sees(".coverage", "That was the end");

    await show(tab, { key: "", start: "offset", range: "0", offset: "1234" });
    await tab.seesExactly(FIRST_VALUE, ["record 1234"]);
    await tab.page.reload();
    await tab.seesExactly(FIRST_VALUE, ["record 1234"]);
    for (const shown of ["Showing 200", "Showing 300", "only the last 300"]) {
      await tab.press("Read on");
      await tab.sees(".coverage", shown);
    }
    await tab.seesExactly(FIRST_VALUE, ["record 1334"]);

    const local = new Date(time).toLocaleString("sv-SE").replace(" ", "T").replace(/:00$/, "");
    await show(tab, { start: "time", range: "", time: local });
    await tab.seesExactly(VALUES, ["the last"]);
    await tab.page.goBack();
    await tab.seesExactly(FIRST_VALUE, ["record 1234"]);
    assert.equal(await tab.page.inputValue("[name=start]"), "offset");
    assert.equal(await tab.page.inputValue("[name=range]"), "0");
  });
});

test("the tail follows a split, pauses, says when it skips, and is not counted as load", async (t) => {
  const cluster = await Cluster.start(t);
  await cluster.createTopic("orders");
  await withConsole(cluster.nodes[0], "#/topics/orders/records", async (tab) => {
    await tab.sees(".empty", "No records yet");
    await tab.sees(".pill", "Live");
    await tab.inspect("records-empty");
    await tab.act("Send a record", { key: "ada", value: "tea", headers: "via: console" });
    await tab.seesExactly(VALUES, ["tea"]);

    await tab.press("Pause");
    await cluster.call("POST", "/topics/orders/ranges/0/split");
    await cluster.produce("orders", [{ key: "ada", value: "jam" }]);
    await tab.refreshes("/v1/cluster");
    assert.deepEqual(await tab.texts(VALUES), ["tea"]);
    await tab.press("Resume");
    await tab.seesExactly(VALUES, ["jam", "tea"]);
    await tab.page.reload();
    await tab.seesExactly(VALUES, ["jam", "tea"]);

    await tab.go("#/topics/orders/records?range=2");
    await tab.sees(".coverage", "no older ones");
    for (const range of [1, 2]) await cluster.produce("orders", [{ value: `in ${range}` }], `?range=${range}`);
    await tab.seesExactly(FIRST_VALUE, ["in 2"]);
    assert.ok(!(await tab.texts(VALUES)).includes("in 1"));

    await tab.go("#/topics/orders/records");
    await tab.sees(".records", "in 1");
    await cluster.produce("orders", numbered(10_000));
    await tab.sees(".callout", "The tail skipped ahead");
    await cluster.produce("orders", [{ value: "after the flood" }]);
    await tab.seesExactly(FIRST_VALUE, ["after the flood"]);
    assert.equal((await tab.texts(VALUES)).length, 300);

    const { nodes: [{ traffic }] } = await cluster.call("GET", "/cluster");
    assert.deepEqual([traffic.written_records, traffic.read_records], [10_005, 0]);
  });
});

test("a record opens whole, and stays text whatever it holds", async (t) => {
  const cluster = await Cluster.start(t);
  await cluster.createTopic("orders");
  const huge = `${"x".repeat(3 << 20)}the end`;
  await cluster.produce("orders", [
    { key: MARKUP, value: MARKUP, headers: [{ name: MARKUP, value: MARKUP }], timestamp: "2020-01-02T03:04:05Z" },
    { key: "json", value: '{"z":12345678901234567890,"1":1.0,"z":["a,\\"{",{}]}' },
    { key_base64: "/wA=", value_base64: "/wBB" },
    { key: "gone\u202e", value: null },
    { key: "huge", value: huge },
  ]);
  await withConsole(cluster.nodes[0], "#/topics/orders/records", async (tab) => {
    async function open(offset) {
      await tab.page.keyboard.press("Escape");
      await tab.seesExactly("dialog", []);
      await tab.press(`Open record 0:${offset}`);
    }

    await tab.sees(".records", "huge");
    await readToTheStart(tab, "Read older");
    assert.equal((await tab.texts(VALUES)).at(-1), MARKUP);
    await tab.sees(".records", "gone\\u202e");
    await tab.inspect("records");

    await open(0);
    await tab.seesExactly("dialog :is(pre, td)", [MARKUP, MARKUP, MARKUP, MARKUP]);
    await tab.sees("dialog", "2020-01-02T03:04:05");
    assert.deepEqual(await tab.texts(":is(main, dialog) :is(img, b)"), []);
    assert.equal(await tab.page.title(), "Records of orders · Waxwing");

    await open(1);
    const laidOut = '{\n  "z": 12345678901234567890,\n  "1": 1.0,\n  "z": [\n    "a,\\"{",\n    {}\n  ]\n}';
    await tab.seesExactly("[aria-label=Value] pre", [laidOut]);
    await tab.inspect("record");
    await open(2);
    await tab.sees("[aria-label=Value] pre", /^000000 {2}ff 00 41 +\.\.A$/);
    await open(3);
    await tab.sees("dialog", "tombstone");

    await open(4);
    await tab.sees("dialog", "Only the start is shown");
    const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.press("Download value")]);
    assert.ok(readFileSync(await download.path(), "utf8") === huge);
  });
});

test("a read from before what retention has left says so, and goes on", async (t) => {
  const cluster = await Cluster.start(t);
  await cluster.createTopic("orders", { retention_bytes: 1 });
  for (const first of [0, 5]) {
    await cluster.produce("orders", numbered(5, first));
    await cluster.call("POST", "/topics/orders/ranges/0/seal");
  }
  await eventually(async () => assert.equal((await cluster.call("GET", "/topics/orders")).ranges[0].start_offset, 5));
  await withConsole(cluster.nodes[0], "#/topics/orders/records?start=offset&range=0&offset=1", async (tab) => {
    await tab.sees(".callout", "Some records are gone");
    await tab.seesExactly(FIRST_VALUE, ["record 5"]);
  });
});

test("the newest records are found across the gaps that compaction leaves", async (t) => {
  const cluster = await Cluster.start(t);
  await cluster.createTopic("prices", { compact: true, compact_after: "0s" });
  await cluster.produce("prices", [{ key: "old", value: "kept" }, ...numbered(5000)]);
  await eventually(async () => assert.equal((await cluster.call("GET", "/topics/prices")).ranges[0].removed, 4990));
  await withConsole(cluster.nodes[0], "#/topics/prices/records", async (tab) => {
    const lastOfEachKey = numbered(10, 4990).map((record) => record.value);
    await readToTheStart(tab, "Read older");
    assert.deepEqual(await tab.texts(VALUES), [...lastOfEachKey.reverse(), "kept"]);
  });
});
