// The list of topics, and the chosen one's ranges, segments and groups.

const SEGMENTS_SHOWN = 7;
const CLOSED_RANGES_SHOWN = 4;

/** @type {{topic: string, segments: Segment[]}} The chosen topic, as it was last seen. */
let chosen = { topic: "", segments: [] };

/** @param {string} topic @returns {Promise<Segment[]>} */
async function segmentsOf(topic) {
  const segments = [];
  for (let query = ""; ;) {
    const page = /** @type {{segments: Segment[], next: ?number}} */ (await get(`${pathOf(topic)}/segments${query}`));
    segments.push(...page.segments);
    if (page.next === null) return segments;
    query = `?after=${page.next}`;
  }
}

/** @param {string} name @returns {boolean} */
function isDown(name) {
  return cluster?.nodes.some((node) => node.name === name && !node.alive) ?? false;
}

/** @param {Segment[]} before @param {Segment[]} now */
function announceNewPrimaries(before, now) {
  /** @type {(segments: Segment[]) => Map<number, Segment>} */
  const lastOfEachRange = (segments) => new Map(segments.map((segment) => [segment.range, segment]));
  const old = lastOfEachRange(before);
  for (const [range, { primary }] of lastOfEachRange(now)) {
    const from = old.get(range)?.primary;
    if (!from || from === primary) continue;
    announce(isDown(from) ? "warn" : "", `Range ${range} ${isDown(from) ? "failed over" : "moved"} from ${from} to ${primary}`);
  }
}

/** @param {Segment} segment @returns {HTMLElement} */
function drawSegment({ id, state, base_offset, end_offset, bytes, primary, replicas }) {
  const [blocked, repair] = [cluster?.blocked, cluster?.repairs].map((list) => list?.find(({ segment }) => segment === id));
  const tone = blocked ? "bad" : state === "active" ? "good" : repair || state === "sealing" ? "warn" : "";
  const title = (blocked ?? repair)?.reason ?? `Offsets ${base_offset} to ${end_offset}, ${size(bytes)}. The primary is ${primary}.`;
  const copies = replicas.map((name) => make(`span.copy.${name === primary ? "primary" : ""}.${isDown(name) ? "down" : ""}`, {}, name));
  return make(`li.segment.${tone}`, { title, "data-state": state },
    make("div", {}, make("b", {}, `#${id} ${blocked ? "blocked" : state}`)),
    make("div.quiet", {}, counted(end_offset - base_offset, "record")), make("div", {}, ...copies));
}

/** @param {KeyRange} range @param {Segment[]} segments @returns {HTMLElement} */
function drawRange({ id, state, parents, start_offset, end_offset }, segments) {
  const origin = parents.length ? ` from ${parents.join(" + ")}` : "";
  const actions = (state === "open" ? ["Seal", "Split", "Merge"] : [])
    .map((action) => make("button", { "data-action": `ranges/${id}/${action.toLowerCase()}` }, action));
  const older = segments.length > SEGMENTS_SHOWN ? [make("li.quiet", {}, `+${segments.length - SEGMENTS_SHOWN}`)] : [];
  return make(`li.range.${state}`, { "data-range": `${id}` },
    make("div", {}, make("b", {}, `Range ${id}`), quiet(origin),
      make("div.quiet", {}, `${counted(end_offset - start_offset, "record")}${state === "open" ? "" : ", closed"}`), ...actions),
    make("ol.segments", {}, ...older, ...segments.slice(-SEGMENTS_SHOWN).map(drawSegment)));
}

/** @param {Topic} topic */
async function refreshTopic({ name, settings, ranges }) {
  const [segments, { groups }] =
    await Promise.all([segmentsOf(name), /** @type {Promise<{groups: Group[]}>} */ (get(`${pathOf(name)}/groups`))]);
  if (chosen.topic === name) announceNewPrimaries(chosen.segments, segments);
  chosen = { topic: name, segments };

  byId("topic-name").textContent = name;
  const kept = [settings.retention_age, settings.retention_bytes && size(Number(settings.retention_bytes))].filter(Boolean);
  byId("topic-settings").textContent = `${counted(Number(settings.replicas), "replica")} · kept for ${kept.join(" or ") || "ever"}`;
  const byRange = Map.groupBy(segments, (segment) => segment.range);
  const { open = [], closed = [] } = Object.groupBy(ranges, (range) => range.state);
  fill(byId("ranges"), [...open, ...closed.slice(-CLOSED_RANGES_SHOWN)].map((range) => drawRange(range, byRange.get(range.id) ?? [])));
  fill(byId("groups"), groups.map((group) => make("li", {}, make("b", {}, group.name), quiet(counted(group.members.length, "member")),
    make(`span.pill.${group.lag || !group.complete ? "warn" : "good"}`, {}, describeLag(group)))));
}

async function refreshTopics() {
  const { topics } = /** @type {{topics: Topic[]}} */ (await get("/v1/topics"));
  const topic = topics.find(({ name }) => `#${name}` === location.hash) ?? topics.at(0);
  fill(byId("topics"), topics.map(({ name, ranges }) => make("li", {},
    make("a", { href: `#${name}`, "aria-current": `${name === topic?.name}` },
      make("span", {}, name), quiet(counted(ranges.filter((range) => range.state === "open").length, "range"))))));
  if (topic) await refreshTopic(topic);
  tail(topic?.name);
  byId("topic").hidden = !topic;
  byId("welcome").hidden = Boolean(topic);
}

/** @param {Group} group @returns {string} */
function describeLag({ lag, complete }) {
  if (!complete) return "lag unknown";
  return lag ? `${counted(lag, "record")} behind` : "caught up";
}
