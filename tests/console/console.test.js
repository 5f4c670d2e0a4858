// The console in headless Chromium, on real nodes. WAXWING_BINARY and CHROMIUM name the two programs.
// With SCREENSHOTS set to a folder, it saves pictures there.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { chromium } from "playwright-core";

const BINARY = process.env.WAXWING_BINARY ?? "../../target/debug/waxwing";
const CHROMIUM = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();

/** Runs the program until the test ends. Resolves to its output, once that matches `ready`. */
async function run(t, args, ready) {
  const dir = mkdtempSync(join(tmpdir(), "waxwing-console-"));
  const child = spawn(BINARY, args(dir), { stdio: ["ignore", "pipe", "pipe"] });
  const ended = once(child, "close");
  t.after(async () => {
    child.kill("SIGTERM");
    await ended;
    rmSync(dir, { recursive: true });
  });
  let output = "";
  return new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => ready.test(output += text) && resolve(output));
    ended.then(() => reject(new Error(output)), reject);
  });
}

/** The page may ask nothing of any other origin, and may throw no error. */
async function open(t, url) {
  const args = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];
  const browser = await chromium.launch({ executablePath: CHROMIUM, args });
  t.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
  await page.goto(url);
  const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
  const submit = async (form, fields) => {
    for (const [name, value] of Object.entries(fields)) await page.fill(`${form} [name=${name}]`, value);
    await page.click(`${form} button`);
  };
  return { page, sees, submit, faults };
}

async function photograph(page, name) {
  for (const colorScheme of process.env.SCREENSHOTS ? ["light", "dark"] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${colorScheme}.png`), fullPage: true });
  }
}

test("it shows a failover and the healing, and tails through both", async (t) => {
  const port = 20_000 + (process.pid % 100) + 200 * (process.pid % 50);
  const output = await run(t, (dir) => ["dev", "--dir", dir, "--port", `${port}`], /Ctrl-C/);
  const nodes = [...output.matchAll(/^(n\d) +(\S+) +pid (\d+)/gm)].map(([, name, url, pid]) => ({ name, url, pid }));
  const { page, sees, submit, faults } = await open(t, nodes[0].url);
  await sees("#health", "Healthy");
  await sees("#nodes li", "leader");

  await submit("#create", { topic: "no spaces" });
  await sees("#notice", "is not a topic name");
  await submit("#create", { topic: "orders", ranges: "3" });
  await sees("#tail-state", "Live");
  const html = '<img src=x onerror="document.title=1"><b>bold</b>';
  await submit("#send", { key: "<i>k</i>", value: html });
  assert.equal(await page.textContent("#tail .value"), html);
  assert.equal(await page.textContent("#tail .key"), "<i>k</i>");
  assert.equal(await page.locator("#tail :is(img, b, i)").count(), 0);
  assert.equal(await page.title(), "Waxwing");

  await fetch(`${nodes[1].url}/v1/topics/orders/groups/billing/poll`, { method: "POST", body: '{"member": "m"}' });
  await sees("#groups li", "1 record behind");
  await page.click("[data-action='ranges/0/seal']");
  await sees("[data-range='0'] [data-state=sealed]");
  await page.click("[data-action='ranges/0/split']");
  await sees("[data-range='4']", "from 0");
  await page.click("[data-action='ranges/3/merge']");
  await sees("[data-range='5']", "from 3 + 4");

  const primaries = await page.locator("[data-state=active] .primary").allTextContents();
  const victim = nodes.slice(1).find((node) => primaries.includes(node.name));
  process.kill(Number(victim.pid), "SIGKILL");
  await sees("#activity li", `${victim.name} went down`);
  await sees("#activity li", new RegExp(`Range \\d (failed over|moved) from ${victim.name}`));
  await sees("#troubles li", `${victim.name} does not answer`);
  await photograph(page, "failover");
  await submit("#send", { value: "after the failover" });
  await sees("#tail .value", "after the failover");

  await sees("#activity li", `${victim.name} is back`);
  await sees("#activity li", "Every segment has all its copies again");
  await sees("#health", "Healthy");
  assert.equal(await page.locator("#tail li").count(), 2);

  process.kill(Number(nodes[0].pid), "SIGKILL");
  await sees("#notice a", nodes[1].name);
  await sees("#health", "Healthy");
  await sees("#tail-state", "Live");
  await submit("#send", { value: "after its own node's restart" });
  await sees("#tail .value", "after its own node's restart");
  assert.deepEqual(faults, []);
});

test("it asks for a token, and a token for some topics sees only those", async (t) => {
  const admin = "an-admin-token-for-this-test";
  const output = await run(t, (dir) => {
    writeFileSync(join(dir, "token"), admin);
    const addresses = ["--http", "127.0.0.1:0", "--peer", "127.0.0.1:0"];
    return ["serve", "--name", "n1", "--data-dir", join(dir, "n1"), "--admin-token-file", join(dir, "token"), ...addresses];
  }, /listening on \S+\n/);
  const url = output.match(/listening on (\S+)/)[1];
  const call = (method, path, body) => fetch(url + path, { method, headers: { authorization: `Bearer ${admin}` }, body });
  for (const topic of ["shop.orders", "payroll"]) assert.equal((await call("PUT", `/v1/topics/${topic}`)).status, 201);
  const { token } = await (await call("POST", "/v1/tokens", '{"name": "shop", "role": "read", "prefix": "shop."}')).json();

  const { page, sees, submit, faults } = await open(t, url);
  await submit("#sign-in", { token: "wröng" });
  await submit("#sign-in[open]", { token });
  await sees("#tail-state", "Live");
  assert.deepEqual(await page.locator("#topics a > :first-child").allTextContents(), ["shop.orders"]);
  await call("POST", "/v1/topics/shop.orders/records?format=raw", "from the admin");
  await sees("#tail .value", "from the admin");
  await submit("#send", { value: "from the reader" });
  await sees("#notice", "the role write");
  assert.deepEqual(faults, []);
});
