// The fleet page: live charts of the traffic, and a picture of each replica's pool.
import { call, poll } from "./api.js";
import { legend, lineChart } from "./charts.js";
import { badge, box, count, counted, element, empty, failure, fill, muted, percent, tiles } from "./dom.js";

const PERIOD_MS = 1000;
const SAMPLES = 60;
const POOL_CELLS = 256;

const sum = (replicas, key) => replicas.reduce((total, replica) => total + replica[key], 0);

// What happened between two readings. Counts of different gateways cannot be subtracted.
function sampleBetween(before, now) {
  const comparable = before?.cluster.gateway.id === now.cluster.gateway.id;
  const added = (key) => now.cluster.gateway[key] - before.cluster.gateway[key];
  const rate = (key) => (comparable ? (1000 * added(key)) / (now.ms - before.ms) : null);
  const meanMs = (waits) =>
    comparable && added(`${waits}s`) > 0 ? (1000 * added(`${waits}_seconds`)) / added(`${waits}s`) : null;
  return {
    Generated: rate("generated_tokens"),
    Prompt: rate("prompt_tokens"),
    "First token": meanMs("first_token"),
    "Next token": meanMs("next_token"),
    Running: sum(now.cluster.replicas, "running"),
    Waiting: sum(now.cluster.replicas, "waiting") + now.cluster.unplaced,
  };
}

function charts(samples) {
  const chart = (title, unit, names) => {
    const lines = Object.fromEntries(names.map((name) => [name, samples.map((sample) => sample[name])]));
    return lineChart({ title, unit, lines, slots: SAMPLES, ends: ["a minute ago", "now"] });
  };
  return [
    chart("This gateway's throughput", "tokens a second", ["Generated", "Prompt"]),
    chart("This gateway's mean latency", "ms", ["First token", "Next token"]),
    chart("Requests", "at once", ["Running", "Waiting"]),
  ];
}

function pool(replica) {
  const parts = [
    [2, "Adapters", replica.adapter_pages],
    [0, "KV", replica.kv_pages],
    [1, "Cached prefixes", replica.cached_pages],
    ["none", "Free", replica.free_pages - replica.cached_pages],
  ];
  const shareOf = (pages) => pages / Math.max(replica.total_pages, 1);
  // A part that has any page gets a cell, and the last part takes the cells that are left.
  const cells = parts.flatMap(([series, , pages]) =>
    Array(Math.ceil(POOL_CELLS * shareOf(pages))).fill(series),
  );
  const picture = cells
    .slice(0, POOL_CELLS)
    .map((series) => element("span", { className: `series-${series}` }));
  return [
    element("div", { className: "pool", role: "img", ariaLabel: "The pool's pages, by use" }, picture),
    legend(parts.map(([series, name, pages]) => [series, `${name} ${percent(shareOf(pages))}`])),
  ];
}

function replicaCard(replica) {
  const title = element("h2", { className: "grow" }, replica.id);
  const shape = [
    replica.device,
    replica.dtype,
    counted(replica.tp, "rank"),
    `${counted(replica.total_pages, "page")} of ${replica.page_tokens} tokens`,
  ];
  const load = [
    `${count(replica.running)} running`,
    `${count(replica.waiting)} waiting`,
    `${counted(replica.resident_adapters, "adapter")} resident`,
  ];
  return element(
    "section",
    { className: "card stack" },
    box(
      "",
      box(
        "row",
        title,
        replica.merge && badge(`merged: ${replica.merge}`),
        badge(replica.state, replica.state === "ready" ? "good" : "warm"),
      ),
      muted(shape.join(" · ")),
    ),
    pool(replica),
    muted(load.join(" · ")),
    replica.merge_error && box("notice bad", replica.merge_error),
  );
}

function overview(cluster, samples) {
  const { replicas } = cluster;
  const ready = replicas.filter(({ state }) => state === "ready").length;
  const barred = cluster.quarantined.map(({ scope, adapters, seconds_left: left }) =>
    box(
      "notice warm",
      `Quarantined for ${left} s: ${scope === "adapter" ? "" : "a request to "}${adapters.join(", ") || "the base"}`,
    ),
  );
  return [
    barred,
    tiles([
      ["Replicas ready", `${ready} of ${Math.max(replicas.length, cluster.desired_replicas)}`],
      ["Adapters resident", count(sum(replicas, "resident_adapters"))],
      ["Job lines to do", count(cluster.job_lines)],
      ["Replicas lost", count(cluster.lost_replicas)],
    ]),
    box("grid", charts(samples)),
    replicas.length > 0
      ? box("grid replicas", replicas.map(replicaCard))
      : box("card", empty("No replicas", "A worker appears here once it has loaded the model.")),
  ];
}

export async function fleetPage(_key, signal) {
  const problem = box("output");
  const content = box("stack", empty("Loading…"));
  const report = (text) => problem.textContent === text || fill(problem, text && failure(text));
  let samples = [];
  let before;
  const update = async () => {
    try {
      const now = { cluster: await call("v1/cluster"), ms: performance.now() };
      // The tab was hidden, or the gateway was away.
      if (before && now.ms - before.ms > 10 * PERIOD_MS) [samples, before] = [[], null];
      samples = [...samples, sampleBetween(before, now)].slice(-SAMPLES);
      before = now;
      fill(content, overview(now.cluster, samples));
      report(now.cluster.scheduler_connected ? "" : "The gateway has no scheduler, so nothing is served.");
    } catch (error) {
      report(`${error.message} What is shown is out of date.`);
    }
  };
  poll(update, PERIOD_MS, signal);
  return box("stack", element("h1", {}, "Fleet"), problem, content);
}
