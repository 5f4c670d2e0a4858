// Signing in and out, tokens, and what each token is offered.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withConsole } from "./fixture/browser.js";
import { ADMIN_TOKEN, Cluster } from "./fixture/cluster.js";

test("tokens are made and revoked, and nothing of one user stays for the next", async (t) => {
  const cluster = await Cluster.start(t, { tokens: true });
  for (const topic of ["shop.orders", "payroll"]) await cluster.createTopic(topic);
  await cluster.produce("payroll", [{ value: "a salary" }]);

  await withConsole(cluster.nodes[0], "#/tokens", async (tab) => {
    await tab.signIn("wröng");
    await tab.sees("[role=alert]", "only ASCII");
    await tab.signIn("wrong");
    await tab.sees("[role=alert]", "does not know this token");
    await tab.inspect("sign-in");
    await tab.signIn(ADMIN_TOKEN);
    await tab.sees(".empty", "No tokens yet");

    await tab.act("New token", { token: "shop", prefix: "shop." });
    const token = await tab.page.inputValue("dialog input[readonly]");
    await tab.inspect("token-issued");
    await tab.press("Done");
    await tab.sees("tbody tr", "shop.*");
    await tab.inspect("tokens");

    await tab.go("#/topics/payroll/records");
    await tab.sees(".records", "a salary");
    const late = await tab.holdAnswers(/payroll\/records/);
    await late.arrived;
    await tab.press("Sign out");
    await tab.sees("h1", "Sign in");
    assert.equal(await tab.page.evaluate(() => sessionStorage.length + localStorage.length), 0);
    await tab.signIn(token);
    late.release();
    await tab.seesExactly("td .name", ["shop.orders"]);
    assert.doesNotMatch(tab.page.url() + await tab.page.content(), /payroll|salary/);
    await tab.go("#/topics/payroll/records");
    await tab.sees(".empty", "This topic cannot be shown");
    assert.doesNotMatch(await tab.page.content(), /salary/);

    const admin = await tab.another("#/tokens");
    await admin.signIn(ADMIN_TOKEN);
    await admin.act("Revoke shop");
    await admin.sees(".empty", "No tokens yet");
    await tab.sees("[role=alert]", "no longer accepts your token");
    assert.doesNotMatch(await tab.page.content(), /shop/);
  });
});

test("a token is offered only what it may do", async (t) => {
  const cluster = await Cluster.start(t, { tokens: true });
  await cluster.createTopic("shop.orders");
  await cluster.createGroup("shop.orders", "billing");
  const topicPages = ["Topics", "Groups"];
  const clusterPages = ["Overview", ...topicPages, "Nodes", "History"];
  const everyAction = ["Send a record", "Delete topic", "Seal", "Split", "Merge", "Change settings"];
  const cases = [
    { role: "read", prefix: "", pages: clusterPages, actions: [] },
    { role: "write", prefix: "shop.", pages: topicPages, actions: ["Send a record"] },
    { role: "admin", prefix: "shop.", pages: topicPages, actions: everyAction },
  ];

  await withConsole(cluster.nodes[0], "", async (tab) => {
    const refused = [];
    tab.page.on("response", (response) => response.status() === 403 && refused.push(response.url()));
    for (const { role, prefix, pages, actions } of cases) {
      const { token } = await cluster.call("POST", "/tokens", { name: role, role, prefix });
      await tab.signIn(token);
      await tab.seesExactly("nav[aria-label=Pages] a", pages);
      await tab.go("#/topics/shop.orders");
      await tab.sees("[aria-label=Ranges]", "Range 0");
      assert.deepEqual(await tab.texts("main button:not(.pager *)"), actions);

      await tab.go("#/topics/shop.orders/groups/billing");
      await tab.sees("[aria-label=Positions]");
      assert.equal((await tab.texts("main button")).length, role === "admin" ? 2 : 0);
      await tab.go("#/nodes");
      await tab.sees("main", prefix ? "may not see this page" : "n1");
      assert.deepEqual(await tab.texts("main button"), []);
      await tab.go("#/tokens");
      await tab.sees("main", "may not see this page");
      await tab.press("Sign out");
    }
    assert.deepEqual(refused, []);
  });
});
