// The adapters page: the upload form, the list of names, and the chosen one's versions.
import { listAll } from "./api.js";
import { box, button, count, counted, element, empty, failure, fill, muted } from "./dom.js";
import { uploadForm } from "./upload.js";
import { adapterDetail, stateBadge } from "./versions.js";

const MOST_LISTED = 200;

const idOf = (adapter) => `${adapter.tenant ?? ""}:${adapter.name}`;

export async function catalogPage(key) {
  const isOperator = key.role === "operator";
  const labelOf = (adapter) => (isOperator && adapter.tenant ? idOf(adapter) : adapter.name);
  const total = muted("");
  const filter = element("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter by name",
    oninput: showNames,
  });
  const names = element("ul", { className: "names", ariaLabel: "Adapters" });
  const problem = box("output");
  const detail = element("section", { className: "card stack", ariaLabel: "Versions" });
  const both = box("catalog", box("card stack", filter, names), box("stack", problem, detail));
  const content = box("stack");
  let adapters = [];
  let chosen;

  function showNames() {
    const matches = adapters.filter((adapter) =>
      labelOf(adapter).toLowerCase().includes(filter.value.toLowerCase()),
    );
    const items = matches.slice(0, MOST_LISTED).map((adapter) => {
      const label = [element("span", { className: "text" }, labelOf(adapter)), stateBadge(adapter)];
      return element(
        "li",
        {},
        button(label, () => run(null, adapter), { ariaCurrent: String(adapter === chosen) }),
      );
    });
    const rest = matches.length - items.length;
    const note =
      matches.length === 0 ? "No name matches." : rest > 0 && `${count(rest)} more; filter to find them.`;
    fill(names, items, note && element("li", { className: "muted" }, note));
  }

  async function show(wanted) {
    chosen = adapters.find((adapter) => wanted && idOf(adapter) === idOf(wanted)) ?? adapters[0];
    total.textContent = counted(adapters.length, "adapter");
    showNames();
    if (!chosen) {
      const advice = key.role === "user" ? "An admin's key can upload one." : "Upload one above.";
      fill(content, box("card", empty("No adapters yet", advice)));
      return;
    }
    if (!content.contains(both)) fill(content, both);
    const shown = chosen;
    const parts = await adapterDetail(shown, key, run).catch((error) => failure(error.message));
    if (shown === chosen) fill(detail, parts);
  }

  async function load(wanted) {
    adapters = await listAll("v1/adapters", { all: isOperator });
    await show(wanted);
  }

  // Waits for the change, if there is one, and then shows the adapter.
  async function run(change, wanted = chosen) {
    fill(problem);
    detail.inert = true;
    try {
      await (change ? change.finally(() => load(wanted)) : show(wanted));
    } catch (error) {
      fill(problem, failure(error.message));
    }
    detail.inert = false;
    detail.querySelector("h2")?.focus({ preventScroll: true });
  }

  await load();
  return box(
    "stack",
    box("", element("h1", {}, "Adapters"), total),
    key.role !== "user" && uploadForm(load),
    content,
  );
}
