// The training page: the latest fine-tuning jobs, and the loss curve of one.
import { call, poll } from "./api.js";
import { lineChart } from "./charts.js";
import { badge, box, button, element, empty, failure, fill, muted, table, time } from "./dom.js";

const PERIOD_MS = 2000;
const MOST_JOBS = 100;
const MOST_STEPS = 10000;
const TONES = { succeeded: "good", running: "warm", queued: "warm", failed: "bad" };

const pathOf = (job) => `v1/fine_tuning/jobs/${job.id}`;

async function curveOf(job) {
  const { data } = await call(`${pathOf(job)}/events`, { query: { tenant: job.tenant, limit: MOST_STEPS } });
  const steps = data.map((event) => event.data).reverse();
  const lines = { Training: steps.map((step) => step.train_loss) };
  if (job.validation_file) lines.Validation = steps.map((step) => step.full_valid_loss ?? null);
  const ends = [steps[0], steps.at(-1)].map((step) => `Step ${step?.step ?? 0}`);
  const slots = Math.max(steps.length, 2);
  return lineChart({ title: `Loss of ${job.suffix}`, unit: "nats a token", lines, slots, ends, digits: 3 });
}

export async function trainingPage(key, signal) {
  const problem = box("output");
  const curve = box("stack");
  const content = box("card stack", empty("Loading…"));
  let chosenId;
  let shown;

  const attempt = (work) => async () => {
    try {
      await work();
    } catch (error) {
      if (problem.textContent !== error.message) fill(problem, failure(error.message));
    }
  };

  const cellsOf = (job) => {
    const choose = () => {
      chosenId = job.id;
      return update();
    };
    const cancel = attempt(async () => {
      if (!confirm(`Cancel ${job.id}? It will make no version.`)) return;
      await call(`${pathOf(job)}/cancel`, { method: "POST", query: { tenant: job.tenant }, json: {} });
    });
    const about = [job.id, job.tenant, time(job.created_at)].filter(Boolean).join(" · ");
    return [
      [
        element("code", {}, job.fine_tuned_model ?? job.suffix),
        muted(about),
        job.error && muted(job.error.message),
      ],
      badge(job.status, TONES[job.status]),
      element("progress", { max: job.total_steps, value: job.step, ariaLabel: "Steps that are done" }),
      job.trained_tokens,
      box(
        "row",
        button("Curve", choose, { id: `curve-${job.id}` }),
        !job.finished_at && key.role !== "user" && button("Cancel", cancel, { id: `cancel-${job.id}` }),
      ),
    ];
  };

  const update = attempt(async () => {
    const { data } = await call("v1/fine_tuning/jobs", {
      query: { limit: MOST_JOBS, all: key.role === "operator" },
    });
    const chosen = data.find((job) => job.id === chosenId) ?? data[0];
    const state = JSON.stringify([data, chosen?.id]);
    if (shown === state) return;
    fill(curve, chosen && (await curveOf(chosen)));
    fill(problem);
    shown = state;
    const focusedId = content.contains(document.activeElement) && document.activeElement.id;
    const none = empty("No training yet", "Start with ", element("code", {}, "lorafleet train NAME FILE"));
    const headings = ["Adapter", "State", "Progress", "Tokens", "Actions"];
    fill(content, data.length > 0 ? table("Fine-tuning jobs", headings, data.map(cellsOf)) : none);
    if (focusedId) document.getElementById(focusedId)?.focus();
  });

  poll(update, PERIOD_MS, signal);
  return box("stack", element("h1", {}, "Training"), problem, curve, content);
}
