// The nodes, the cluster's health, and what is being healed.

/** @type {Cluster | undefined} The last that was seen. */
let cluster;

/** @param {Cluster} view @returns {["good" | "warn" | "bad", string]} */
function healthOf(view) {
  const down = view.nodes.filter((node) => !node.alive).length;
  if (view.blocked.length) return ["bad", `${counted(view.blocked.length, "range")} blocked`];
  if (!view.leader) return ["bad", "No leader"];
  if (down) return ["warn", `${counted(down, "node")} down`];
  return view.under_replicated ? ["warn", "Healing"] : ["good", "Healthy"];
}

/** @param {string} tone @param {string} text */
function showHealth(tone, text) {
  Object.assign(byId("health"), { className: `pill ${tone}`, textContent: text });
}

/** @param {Cluster} before @param {Cluster} now */
function announceClusterChanges(before, now) {
  for (const { name, alive } of now.nodes) {
    const was = before.nodes.find((node) => node.name === name);
    if (!was) announce("good", `${name} joined`);
    else if (was.alive !== alive) announce(alive ? "good" : "bad", `${name} ${alive ? "is back" : "went down"}`);
  }
  if (now.leader && now.leader !== before.leader) announce("", `${now.leader} became the leader`);
  if (before.under_replicated && !now.under_replicated) announce("good", "Every segment has all its copies again");
}

async function refreshCluster() {
  const view = /** @type {Cluster} */ (await get("/v1/cluster"));
  if (cluster) announceClusterChanges(cluster, view);
  cluster = view;
  showHealth(...healthOf(view));
  byId("cluster-id").textContent = `cluster ${view.id}`;

  fill(byId("nodes"), view.nodes.map((node) => {
    const [tone, state] = !node.alive ? ["bad", "down"] : node.draining ? ["warn", "draining"]
      : [node.role === "leader" ? "good" : "", node.role];
    return make("li", { title: node.http, "data-node": node.name },
      make(`span.dot.${node.alive ? "good" : "bad"}`, {}), make("b", {}, node.name),
      make(`span.pill.${tone}`, {}, state), quiet(counted(node.copies, "copy", "copies")));
  }));

  /** @type {(tone: string, state: string) => (trouble: Trouble) => HTMLElement} */
  const line = (tone, state) => ({ topic, range, segment, reason }) =>
    make("li", {}, make(`span.pill.${tone}`, {}, state), `${topic}, range ${range}, segment ${segment}: ${reason}`);
  const troubles = [...view.blocked.map(line("bad", "blocked")), ...view.repairs.map(line("warn", "repair"))];
  // A copy is unsettled for a moment after every roll, which is no news.
  byId("healing").hidden = !(view.blocked.length || view.under_replicated);
  fill(byId("troubles"), troubles);
}
