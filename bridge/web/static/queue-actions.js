// What an operator can do to the queue. Each is a `/v1` call, and whatever acts on many jobs asks first.

import { perform } from "./actions.js";
import { post, readText } from "./api.js";
import { h, save } from "./dom.js";
import { capital, count, number } from "./format.js";
import { code, facts } from "./parts.js";
import { PENDING, STATUSES, shortBatchId } from "./queue-parts.js";

export const RETRY = { verb: "retry", done: "Retried", from: ["failed", "discarded", "cancelled"], effect: "Each gets a fresh set of attempts. One that was not yet due keeps its time." };
export const CANCEL = { verb: "cancel", done: "Cancelled", from: [...PENDING, "running"], effect: "They end as cancelled, and can be retried." };

export const FILTER_NAMES = {
  status: "Status", kind: "Kind", queue: "Queue", tenant: "Tenant",
  batch_id: "Batch", parent_id: "Parent", correlation_id: "Correlation", key: "Key", empty_key: "Without a key", group: "Group",
  error_type: "Error type",
};

export const actOnJob = ({ verb, done }, { job_id }) =>
  perform(job_id, async () => {
    const { status } = await post(`v1/jobs/${job_id}/${verb}`, "job_id");
    if (verb === "retry" || status === "cancelled") return `${done} the job.`;
    if (status !== "running") return `The job ${status} before it could be cancelled.`;
    return "The cancel is waiting for the job to stop.";
  });

const sum = (counts) => Object.values(counts).reduce((total, each) => total + each, 0);
const byStatus = (counts) => STATUSES.filter((status) => counts[status]).map((status) => `${number(counts[status])} ${status}`).join(", ");

function bulkQuestion({ verb, effect }, selection, { jobs, left_alone }) {
  const filters = Object.entries(selection).map(([name, value]) => [FILTER_NAMES[name], code(value === true ? "yes" : value)]);
  const accept = `${capital(verb)} ${count(sum(jobs), "job")}`;
  const details = [
    facts({ ...Object.fromEntries(filters), "Filters": !filters.length && "none: every kind in every queue", "Jobs": byStatus(jobs) }),
    h("p", {}, effect, jobs.running && " Those that are running are stopped.", " No other job is affected, even if it comes to match."),
    sum(left_alone) > 0 && h("p", {}, `This leaves out ${byStatus(left_alone)}. To ${verb} those, filter by their status.`),
  ];
  return { question: `${accept}?`, details, accept };
}

// Acts on every job that matches `selection`, which holds filters of `GET /v1/jobs`.
export const actOnJobs = (action, selection) =>
  perform(`${action.verb} ${JSON.stringify(selection)}`, async ({ ask, report, stopped }) => {
    const send = (more) => post(`v1/jobs/${action.verb}`, "next_cursor", { ...selection, all: true, ...more });
    const preview = await send({ dry_run: true });
    if (!preview.next_cursor) {
      const others = byStatus(preview.left_alone);
      return `There is no job to ${action.verb}.${others && ` To ${action.verb} the ${others}, filter by their status.`}`;
    }
    if (!(await ask(bulkQuestion(action, selection, preview)))) return;
    let cursor = preview.next_cursor, done = 0, running = 0;
    while (cursor && !stopped()) {
      report(`${action.done} ${number(done)} of ${count(sum(preview.jobs), "job")}…`);
      const { jobs, next_cursor } = await send({ cursor }).catch((error) => {
        if (done) error.message += `, after ${count(done, "job")}`;
        throw error;
      });
      [cursor, done, running] = [next_cursor, done + sum(jobs), running + (jobs.running ?? 0)];
    }
    const waiting = running ? ` The cancel is waiting for ${count(running, "running job")} to stop.` : "";
    const missed = cursor ? 0 : sum(preview.jobs) - done, changed = missed > 0 ? ` The status of ${count(missed, "job")} had changed since the count.` : "";
    return `${cursor ? "Stopped. " : ""}${action.done} ${count(done - running, "job")}.${waiting}${changed}`;
  });

export const setPaused = (name, paused) =>
  perform(`pause ${name}`, async () => {
    await post(`v1/queues/${encodeURIComponent(name)}/${paused ? "pause" : "resume"}`, "paused");
    return `${paused ? "Paused" : "Resumed"} ${name}.`;
  });

export const cancelBatch = ({ batch_id, pending_jobs }) =>
  perform(batch_id, async ({ ask }) => {
    const details = h("p", {}, `This closes it and cancels all its unfinished jobs, of which it now has ${number(pending_jobs)}. Its on_failure and on_finish callbacks then run.`);
    if (!(await ask({ question: `Cancel the batch ${shortBatchId(batch_id)}?`, details, accept: "Cancel batch" }))) return;
    const batch = await post(`v1/batches/${batch_id}/cancel`, "batch_id");
    return batch.ended_at ? "Cancelled the batch." : `The cancel is waiting for ${count(batch.pending_jobs, "running job")} to stop.`;
  });

export const download = ({ job_id }) =>
  perform(`download ${job_id}`, async () => {
    save(new Blob([await readText(`v1/jobs/${job_id}`, "job_id")], { type: "application/json" }), `${job_id}.json`);
    return "Downloaded the job.";
  });
