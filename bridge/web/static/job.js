// One job.

import { actionsTable } from "./audit.js";
import { h } from "./dom.js";
import { capital, count, date, duration, indented, number } from "./format.js";
import { address, block, button, code, facts, heading, link, moment, muted, panel, time, withCode } from "./parts.js";
import { CANCEL, RETRY, actOnJob, download } from "./queue-actions.js";
import { batchLink, blockedLink, holders, jobProgress, jobStatus, keyName, shortJobId } from "./queue-parts.js";
import { children, steps, waitsFor } from "./steps.js";

// The service gives the words. This adds the details, which are the users' data, and the links.
function holdup({ cause, text, until, ...key }, job) {
  const inGroup = key.group && [muted("Key "), keyName(key), muted(" in the group "), code(key.group)];
  return [
    h("p", {}, withCode(text)),
    until && h("small", {}, date(until)),
    job.waits_for && cause.endsWith("wait") && h("p", {}, waitsFor(job)),
    inGroup && h("p", {}, inGroup, key.holders && muted(", which is held by:")),
    key.holders && [holders(key), h("p", {}, blockedLink(key, "Show the jobs that wait for this key"))],
    /^(paused|no_worker)/.test(cause) && h("p", {}, link("#/overview", "Show the queues and the workers")),
  ];
}

export const job = (job) => [
  heading([h("bdi", {}, job.kind), " ", jobStatus(job)],
    [RETRY, CANCEL].map((action) =>
      button(capital(action.verb), () => actOnJob(action, job), { enabled: action.from.includes(job.status) })),
    button("Download", () => download(job))),
  h("div", { class: "columns" },
    h("div", {},
      job.waiting.length > 0 && panel("Why it is waiting",
        h("div", { class: "prose" }, job.waiting.map((why) => holdup(why, job)))),
      job.progress && job.status !== "succeeded" && panel(job.status === "running" ? "Progress" : "Progress of the last attempt",
        h("div", { class: "prose" }, h("div", {}, jobProgress(job.progress)))),
      steps(job),
      children(job),
      job.actions.length > 0 && panel("What operators did", actionsTable(job.actions, job.now)),
      json("Arguments", job.args),
      json("Collected calls", job.calls),
      json("Result", job.result),
      job.errors.length > 0 && panel("Failed attempts", job.errors.map((error) => failure(error, job.now)))),
    h("div", {}, panel("Details", details(job)), json("Policies", job.policies))),
];

const json = (title, excerpt) =>
  excerpt && panel(title,
    block(indented(excerpt.text), title),
    excerpt.cut && h("p", { class: "note" }, "This is only the start. Download the job to read all of it."));

const failure = ({ attempt, worker, error, error_type, traceback, started_at, ended_at }, now) =>
  h("div", { class: "failure", "data-key": attempt },
    h("p", {}, h("strong", {}, `Attempt ${attempt} `),
      muted("on ", h("bdi", {}, worker), `, after ${duration(ended_at - started_at)}, `, time(ended_at, now), ` (${date(ended_at)})`)),
    block([error_type && h("strong", { class: "error" }, `${error_type}: `), error ?? "The worker gave no error."], `Error of attempt ${attempt}`),
    traceback && block(traceback, `Traceback of attempt ${attempt}`));

function details(job) {
  const when = (at) => moment(at, job.now);
  const correlation = (correlation_id) => h("div", {}, link(address("jobs", { correlation_id }), code(correlation_id)));
  return facts({
    "Job id": code(job.job_id),
    "Correlation": job.correlation_ids.length > 0 && job.correlation_ids.map(correlation),
    "Queue": link(address("jobs", { queue: job.queue }), job.queue),
    "Tenant": job.tenant && link(address("jobs", { tenant: job.tenant }), code(job.tenant)),
    "Parent": job.parent_id && link(`#/jobs/${encodeURIComponent(job.parent_id)}`, code(shortJobId(job.parent_id))),
    "Batch": job.batch_id && batchLink(job.batch_id),
    "Callback of": job.callback_of && batchLink(job.callback_of),
    "Reason": job.reason,
    "Priority": number(job.priority),
    "Attempts": [number(job.attempt), h("small", {}, `${count(job.failures, "failure")}; it gives up after ${number(job.max_attempts)}`)],
    "Timeout": job.timeout && duration(job.timeout),
    "Worker": job.worker,
    "Created": when(job.created_at),
    "Expires": when(job.expires_at),
    "Last started": when(job.started_at),
    "Lease ends": job.status === "running" && !job.cancelling && when(job.due_at),
    "Ended": when(job.ended_at),
  });
}
