// One adapter: its versions with their use, what can be done to them, and who changed what.
import { adapterPath, call, listAll } from "./api.js";
import { badge, box, button, counted, element, field, form, muted, percent, table, time } from "./dom.js";
import { cautions, describe } from "./upload.js";

const DAY_S = 24 * 3600;

export function stateBadge(adapter) {
  if (adapter.disabled) return badge("disabled", "bad");
  if (!adapter.active_version) return badge("staged");
  if (adapter.error) return badge("broken", "bad");
  return adapter.canary_version ? badge("canary", "warm") : badge(`v${adapter.active_version}`, "good");
}

function versionBadge(adapter, version) {
  if (version.version === adapter.active_version) return badge("active", "good");
  if (version.version === adapter.canary_version)
    return badge(`canary ${percent(adapter.canary_share)}`, "warm");
  return badge(version.served ? "kept" : "staged");
}

function useOf(id, usage) {
  const rows = usage.filter(({ versions }) => versions?.split(",").includes(id));
  const sum = (key) => rows.reduce((total, row) => total + row[key], 0);
  return `${counted(sum("requests"), "request")} and ${counted(sum("completion_tokens"), "generated token")} in the last day`;
}

function versionControls(adapter, { version }, act) {
  if (version === adapter.active_version) return null;
  const isCanary = version === adapter.canary_version;
  const value = isCanary ? Number.parseFloat(percent(adapter.canary_share)) : 10;
  const share = element("input", { type: "number", required: true, min: 0, max: 100, step: "any", value });
  const setCanary = () => act.change({ canary_version: version, canary_share: share.valueAsNumber / 100 });
  const canary = form(
    "row bottom",
    setCanary,
    field("Share, %", share),
    element("button", {}, isCanary ? "Set share" : "Start canary"),
  );
  return box(
    "row bottom",
    button("Promote", () => act.change({ active_version: version }), { className: "primary" }),
    adapter.active_version && canary,
    isCanary
      ? button("End canary", () => act.change({ canary_version: null }))
      : button("Delete version", () => act.remove(`${adapter.name}@${version}`), { className: "quiet" }),
  );
}

function versionItem(adapter, version, usage, act) {
  const labels = Object.entries(version.labels).map(([key, value]) => badge(`${key}=${value}`));
  return element(
    "li",
    { className: "stack version", ariaLabel: `Version ${version.version}` },
    box(
      "row",
      element("h3", {}, `Version ${version.version}`),
      versionBadge(adapter, version),
      labels,
      muted(time(version.created)),
    ),
    version.note && box("text", version.note),
    muted(describe(version)),
    muted(useOf(`${adapter.name}@${version.version}`, usage)),
    cautions(version),
    act && versionControls(adapter, version, act),
  );
}

function adapterControls(adapter, act) {
  const before = adapter.versions.find(({ version }) => version === adapter.active_version)?.replaced;
  return [
    before &&
      button(`Roll back to ${before}`, () => act.change({ active_version: before, canary_version: null })),
    button(adapter.disabled ? "Enable" : "Disable", () => act.change({ disabled: !adapter.disabled })),
    button("Delete", () => act.remove(adapter.name), { className: "quiet" }),
  ];
}

/** `run` takes a change that is under way, and shows its outcome. */
export async function adapterDetail(adapter, key, run) {
  const owner = { tenant: adapter.tenant };
  const mayChange = key.role === "operator" || (key.role === "admin" && adapter.tenant !== null);
  const act = mayChange && {
    change: (json) => run(call(adapterPath(adapter.name), { method: "PATCH", query: owner, json })),
    remove: (id) =>
      confirm(`Delete ${id} for good?`) && run(call(adapterPath(id), { method: "DELETE", query: owner })),
  };
  const query = { ...owner, adapter: adapter.name };
  const [usage, changes] = await Promise.all([
    listAll("v1/usage", { ...query, by_version: true, start: Math.floor(Date.now() / 1000) - DAY_S }),
    mayChange ? call("v1/changes", { query: { ...query, limit: 10 } }) : { data: [] },
  ]);
  const title = element("h2", { tabIndex: -1 }, adapter.name);
  const log = changes.data.map(({ created, by, change }) => [time(created), by, change]);
  return [
    box(
      "row",
      box("row grow", title, stateBadge(adapter), key.required && badge(adapter.tenant ?? "shared")),
      act && adapterControls(adapter, act),
    ),
    element(
      "ul",
      { className: "stack" },
      adapter.versions.toReversed().map((version) => versionItem(adapter, version, usage, act)),
    ),
    log.length > 0 &&
      box(
        "stack version",
        element("h3", {}, "Latest changes"),
        table("Changes", ["When", "Who", "What"], log),
      ),
  ];
}
