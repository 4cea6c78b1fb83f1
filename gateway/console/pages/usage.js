// The usage page: tokens over time, and by tenant and version.
import { listAll } from "./api.js";
import { barChart } from "./charts.js";
import { box, count, element, empty, failure, field, fill, muted, table, tiles, time } from "./dom.js";

const HOUR_S = 3600;
const MOST_ROWS = 200;
const PERIODS = [
  { title: "Last 24 hours", bars: 24, barSeconds: HOUR_S },
  { title: "Last 7 days", bars: 28, barSeconds: 6 * HOUR_S },
  { title: "Last 30 days", bars: 30, barSeconds: 24 * HOUR_S },
];
const COUNTS = {
  Requests: "requests",
  "Prompt tokens": "prompt_tokens",
  "Cached tokens": "cached_tokens",
  "Generated tokens": "completion_tokens",
};

const total = (rows, key) => rows.reduce((sum, row) => sum + row[key], 0);

function overTime(rows, start, { bars, barSeconds }) {
  const byBar = Map.groupBy(rows, (row) => Math.floor((row.start_time - start) / barSeconds));
  const barAt = (_, index) => ({
    label: time(start + index * barSeconds),
    values: ["completion_tokens", "prompt_tokens"].map((key) => total(byBar.get(index) ?? [], key)),
  });
  const names = ["Generated", "Prompt"];
  return barChart({
    title: "Tokens",
    unit: "tokens",
    names,
    bars: Array.from({ length: bars }, barAt),
    ends: [time(start), "now"],
  });
}

function byVersion(rows, withTenants) {
  const namesOf = (row) => [
    ...(withTenants ? [row.tenant ?? "(operator)"] : []),
    row.versions ?? row.adapter ?? "(base)",
  ];
  const groups = [...Map.groupBy(rows, (row) => JSON.stringify(namesOf(row))).values()];
  const busiest = groups.map((group) => [total(group, "total_tokens"), group]).sort(([a], [b]) => b - a);
  const cells = busiest
    .slice(0, MOST_ROWS)
    .map(([, group]) => [...namesOf(group[0]), ...Object.values(COUNTS).map((key) => total(group, key))]);
  const headings = [...(withTenants ? ["Tenant"] : []), "Model", ...Object.keys(COUNTS)];
  return box(
    "card stack",
    table("Usage by version", headings, cells),
    groups.length > MOST_ROWS && muted(`These are the busiest ${MOST_ROWS}.`),
  );
}

export async function usagePage(key) {
  const content = box("stack");
  const choice = element(
    "select",
    {},
    PERIODS.map(({ title }) => element("option", {}, title)),
  );
  const load = async () => {
    const period = PERIODS[choice.selectedIndex];
    const start = HOUR_S * (Math.floor(Date.now() / 1000 / HOUR_S) + 1) - period.bars * period.barSeconds;
    const rows = await listAll("v1/usage", { start, by_version: true });
    if (period !== PERIODS[choice.selectedIndex]) return;
    if (rows.length === 0) {
      fill(
        content,
        box("card", empty("No usage in this period", "Requests count here as soon as they end.")),
      );
      return;
    }
    const totals = Object.entries(COUNTS).map(([name, column]) => [name, count(total(rows, column))]);
    fill(
      content,
      tiles(totals),
      overTime(rows, start, period),
      byVersion(rows, key.required && key.role === "operator"),
    );
  };
  choice.onchange = () => load().catch((error) => fill(content, failure(error.message)));
  await load();
  return box(
    "stack",
    box("row bottom", element("h1", { className: "grow" }, "Usage"), field("Period", choice)),
    content,
  );
}
