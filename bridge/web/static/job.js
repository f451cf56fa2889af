// One job.

import { actionsTable } from "./audit.js";
import { h } from "./dom.js";
import { capital, count, duration, indented, number } from "./format.js";
import { address, block, button, code, facts, heading, link, moment, muted, panel, time } from "./parts.js";
import { CANCEL, RETRY, actOnJob, download } from "./queue-actions.js";
import { batchLink, blockedLink, holders, jobProgress, jobStatus, keyName, shortJobId } from "./queue-parts.js";
import { children, steps, waitsFor } from "./steps.js";

const sentence = (...words) => h("p", {}, words);
const ahead = ({ ahead, or_more }) =>
  ahead ? `${or_more ? "At least " : ""}${count(ahead, "job")} ${ahead === 1 ? "is" : "are"} ahead of it.` : "It is next in line.";
const itsKey = (why) => [why.key !== "" && ["the key ", keyName(why), " in "], "the group ", code(why.group)];

const CAUSES = {
  delay: (why, now) => sentence("It is scheduled, and falls due ", time(why.until, now), ".", why.postponable && " Another call may postpone it."),
  retry: (why, now) => sentence("Its last attempt failed. The next falls due ", time(why.until, now), "."),
  rerun: (why, now) => sentence("Its last attempt did not count as a failure. The next falls due ", time(why.until, now), "."),
  wait: (why, now, job) => sentence(waitsFor(job)),
  debounce: (why, now) => sentence("It is debounced, and falls due ", time(why.until, now), ", unless another call delays it."),
  concurrency: (why) => [
    sentence("It is blocked: ", itsKey(why), ` has a limit of ${number(why.limit)}. ${ahead(why)} The key is held by:`),
    holders(why),
    sentence(blockedLink(why, "Show the jobs that wait for this key")),
  ],
  rate_limit: (why, now) =>
    sentence("The rate limit of ", itsKey(why), `, ${count(why.limit, "start")} in ${duration(why.per)}, lets it start `,
      time(why.until, now), ` at the earliest. ${ahead(why)}`),
  paused: () => sentence("Its queue is paused. Resume it on the ", link("#/overview", "overview"), "."),
  worker: ({ workers }) =>
    sentence(`It is ready. ${count(workers, "live worker")} can take it, and it starts when one has room and no job is ahead of it.`),
  no_worker: (why, now, job) => sentence(NO_WORKER[why.missing](job), " The ", link("#/overview", "overview"), " shows what each worker takes."),
  cancel: (why, now) =>
    sentence("The cancel is waiting for the worker ", code(why.worker), " to stop the job. ",
      why.seen_at && ["That worker was last seen ", time(why.seen_at, now), ". "],
      "If it does not report, the job is cancelled when its lease ends, ", time(why.until, now), "."),
};

const NO_WORKER = {
  any: () => "No worker is live.",
  bridge: () => "No live bridge has this message's destination in its routes file.",
  kind: ({ kind }) => ["No live worker takes the kind ", code(kind), "."],
  queue: ({ kind, queue }) => ["No live worker that takes the kind ", code(kind), " takes the queue ", code(queue), "."],
};

export const job = (job) => [
  heading([h("bdi", {}, job.kind), " ", jobStatus(job)],
    [RETRY, CANCEL].map((action) =>
      button(capital(action.verb), () => actOnJob(action, job), { enabled: action.from.includes(job.status) })),
    button("Download", () => download(job))),
  h("div", { class: "columns" },
    h("div", {},
      job.waiting.length > 0 && panel("Why it is waiting",
        h("div", { class: "prose" }, job.waiting.map((why) => CAUSES[why.cause](why, job.now, job)))),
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
      muted("on ", h("bdi", {}, worker), `, after ${duration(ended_at - started_at)}, `, time(ended_at, now))),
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
    "Lease ends": job.status === "running" && when(job.due_at),
    "Ended": when(job.ended_at),
  });
}
