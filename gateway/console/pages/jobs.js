// The jobs page: the latest batch jobs, with their progress and their files.
import { call, poll, send } from "./api.js";
import { badge, box, button, element, empty, failure, fill, muted, table, time } from "./dom.js";

const PERIOD_MS = 2000;
const MOST_JOBS = 100;
const TONES = { completed: "good", in_progress: "warm", validating: "warm", failed: "bad", expired: "bad" };

async function download(job, fileId, kind) {
  const response = await send(`v1/files/${fileId}/content`, { query: { tenant: job.tenant } });
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: `${job.id}-${kind}.jsonl` }).click();
  URL.revokeObjectURL(href);
}

function cancel(job) {
  if (!confirm(`Cancel ${job.id}? Its results so far are kept.`)) return null;
  return call(`v1/batches/${job.id}/cancel`, { method: "POST", query: { tenant: job.tenant }, json: {} });
}

function cellsOf(job, action) {
  const { total, completed, failed } = job.request_counts;
  const about = [
    job.tenant,
    time(job.created_at),
    ...Object.entries(job.metadata ?? {}).map((pair) => pair.join("=")),
  ];
  const errors = (job.errors?.data ?? []).map(({ message }) => muted(message));
  return [
    [element("code", {}, job.id), muted(about.filter(Boolean).join(" · ")), errors],
    badge(job.status.replace("_", " "), TONES[job.status]),
    element("progress", {
      max: Math.max(total, 1),
      value: completed + failed,
      ariaLabel: "Lines that have ended",
    }),
    total,
    completed,
    failed,
    box(
      "row",
      ["validating", "in_progress"].includes(job.status) && action(job, "Cancel", () => cancel(job)),
      job.output_file_id && action(job, "Results", () => download(job, job.output_file_id, "results")),
      job.error_file_id && action(job, "Errors", () => download(job, job.error_file_id, "errors")),
    ),
  ];
}

export async function jobsPage(key, signal) {
  const problem = box("output");
  const actionProblem = box("output");
  const content = box("card stack", empty("Loading…"));
  const action = (job, label, work) => {
    const run = async () => {
      fill(actionProblem);
      try {
        await work();
      } catch (error) {
        fill(actionProblem, failure(error.message));
      }
    };
    return button(label, run, { id: `${label}-${job.id}` });
  };
  const show = ({ data, has_more: hasMore }) => {
    const focusedId = content.contains(document.activeElement) && document.activeElement.id;
    const scrolled = content.querySelector(".scroll")?.scrollLeft;
    const rows = data.map((job) => cellsOf(job, action));
    const none = empty("No jobs yet", "Start one with ", element("code", {}, "lorafleet batch run FILE"));
    const headings = ["Job", "State", "Progress", "Lines", "Done", "Failed", "Actions"];
    fill(
      content,
      rows.length > 0 ? table("Jobs", headings, rows) : none,
      hasMore && muted(`These are the newest ${MOST_JOBS}.`),
    );
    content.querySelector(".scroll")?.scrollTo(scrolled, 0);
    if (focusedId) document.getElementById(focusedId)?.focus();
  };
  let shown;
  const update = async () => {
    try {
      const page = await call("v1/batches", { query: { limit: MOST_JOBS, all: key.role === "operator" } });
      fill(problem);
      if (shown !== JSON.stringify(page)) show(page);
      shown = JSON.stringify(page);
    } catch (error) {
      if (problem.textContent !== error.message) fill(problem, failure(error.message));
    }
  };
  poll(update, PERIOD_MS, signal);
  return box("stack", element("h1", {}, "Jobs"), problem, actionProblem, content);
}
