// Throughput and latency over all nodes, from how their metrics have grown since the last look.

const CHART_POINTS = 61;

/** @type {Map<string, {time: number, series: Map<string, number>}>} */
const scrapes = new Map();
/** @type {Record<string, number[]>} */
const histories = { written: [], read: [], latency: [] };

/** Each series' growth a second. @param {string} node @returns {Promise<[string, number][]>} */
async function ratesOn(node) {
  const text = await (await request("GET", `/metrics?node=${encodeURIComponent(node)}`)).text();
  const series = new Map([...text.matchAll(/^waxwing_(\S+) (\S+)$/gm)].map(([, name, value]) => [name, Number(value)]));
  const [last, time] = [scrapes.get(node), performance.now() / 1000];
  scrapes.set(node, { time, series });
  if (!last) return [];
  // A node that has restarted counts from zero.
  return [...series].map(([name, value]) => [name, Math.max(0, value - (last.series.get(name) ?? 0)) / (time - last.time)]);
}

/** In milliseconds, within its bucket. @param {Map<string, number>} rates @param {number} share @returns {number} */
function appendQuantile(rates, share) {
  const wanted = share * (rates.get("append_seconds_count") ?? 0);
  let [from, below] = [0, 0];
  for (const [name, count] of rates) {
    const bound = Number(name.match(/^append_seconds_bucket\{le="([\d.]+)"/)?.[1]) * 1000;
    if (!bound) continue;
    if (wanted && count >= wanted) return from + (bound - from) * (wanted - below) / (count - below);
    [from, below] = [bound, count];
  }
  return wanted && from;
}

/** @param {string} id @param {number} value @param {string} figure @param {string} note */
function showGauge(id, value, figure, note) {
  const history = histories[id] = [...histories[id], value].slice(-CHART_POINTS);
  const [top, start] = [Math.max(...history) || 1, CHART_POINTS - history.length];
  const points = history.map((point, index) => `${start + index},${19 - 17 * point / top}`).join(" ");
  const [area, line] = byId(`${id}-chart`).children;
  area.setAttribute("d", `M${start},20 ${points} V20z`);
  line.setAttribute("points", points);
  byId(id).textContent = figure;
  byId(`${id}-note`).textContent = note;
}

async function refreshLoad() {
  const alive = cluster?.nodes.filter((node) => node.alive) ?? [];
  /** @type {Map<string, number>} */
  const rates = new Map();
  // A node that has just died gives nothing, and the list of nodes will say why.
  for (const scrape of await Promise.allSettled(alive.map((node) => ratesOn(node.name)))) {
    for (const [name, rate] of scrape.status === "fulfilled" ? scrape.value : []) rates.set(name, rate + (rates.get(name) ?? 0));
  }
  if (!rates.size) return;
  for (const [id, name] of [["written", "produced"], ["read", "read"]]) {
    const [records, bytes] = ["records", "bytes"].map((unit) => rates.get(`${name}_${unit}_total`) ?? 0);
    showGauge(id, records, Math.round(records).toLocaleString("en"), `records/s · ${size(bytes)}/s`);
  }
  const [p50, p99] = [0.5, 0.99].map((share) => appendQuantile(rates, share));
  showGauge("latency", p50, p50 ? `${p50.toFixed(2)} ms` : "–", p50 ? `p50 · p99 ${p99.toFixed(1)} ms` : "no writes");
}
