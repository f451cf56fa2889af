// One job.

import { JOB_ACTIONS, actOnJob, download } from "./actions.js";
import { h } from "./dom.js";
import { capital, count, date, duration, indented, number } from "./format.js";
import { address, badge, button, code, heading, holders, keyName, link, muted, panel, time } from "./parts.js";

const sentence = (...words) => h("p", {}, words);
const ahead = ({ ahead, or_more }) =>
  ahead ? `${or_more ? "At least " : ""}${count(ahead, "job")} ${ahead === 1 ? "is" : "are"} ahead of it.` : "It is next in line.";
const itsKey = (why) => [why.key !== "" && ["the key ", keyName(why), " in "], "the group ", code(why.group)];

const CAUSES = {
  delay: (why, now) => sentence("It is scheduled, and falls due ", time(why.until, now), "."),
  retry: (why, now) => sentence("Its last attempt failed. The next falls due ", time(why.until, now), "."),
  debounce: (why, now) => sentence("It is debounced, and falls due ", time(why.until, now), ", unless another call delays it."),
  concurrency: (why) => [
    sentence("It is blocked: ", itsKey(why), ` has a limit of ${number(why.limit)}. ${ahead(why)} The key is held by:`),
    holders(why),
  ],
  rate_limit: (why, now) =>
    sentence("The rate limit of ", itsKey(why), `, ${count(why.limit, "start")} in ${duration(why.per)}, lets it start `,
      time(why.until, now), ` at the earliest. ${ahead(why)}`),
  paused: () => sentence("Its queue is paused. Resume it on the ", link("#/", "overview"), "."),
  worker: () => sentence("It is ready, and starts when a worker for its kind and queue claims it."),
};

export const job = (job) => [
  heading([h("bdi", {}, job.kind), " ", badge(job.status)],
    JOB_ACTIONS.filter((action) => action.from.includes(job.status))
      .map((action) => button(capital(action.verb), () => actOnJob(action, job))),
    button("Download", () => download(job))),
  h("div", { class: "job" },
    h("div", {},
      job.waiting.length > 0 && panel("Why it is waiting",
        h("div", { class: "prose" }, job.waiting.map((why) => CAUSES[why.cause](why, job.now)))),
      json("Arguments", job.args),
      json("Collected calls", job.calls),
      json("Result", job.result),
      job.errors.length > 0 && panel("Failed attempts", job.errors.map((error) => failure(error, job.now)))),
    h("div", {}, panel("Details", details(job)), json("Policies", job.policies))),
];

const block = (text, label) => h("pre", { tabindex: 0, role: "group", "aria-label": label }, text);

const json = (title, excerpt) =>
  excerpt && panel(title,
    block(indented(excerpt.text), title),
    excerpt.cut && h("p", { class: "note" }, "This is only the start. Download the job to read all of it."));

const failure = ({ attempt, worker, error, started_at, ended_at }, now) =>
  h("div", { class: "failure", "data-key": attempt },
    h("p", {}, h("strong", {}, `Attempt ${attempt} `),
      muted("on ", h("bdi", {}, worker), `, after ${duration(ended_at - started_at)}, `, time(ended_at, now))),
    block(error ?? "The worker gave no error.", `Error of attempt ${attempt}`));

function details(job) {
  const when = (at) => at && [time(at, job.now), h("small", {}, date(at))];
  const batch = (batch_id) => batch_id && link(address("jobs", { batch_id }), code(batch_id));
  const correlation = (search) => h("div", {}, link(address("jobs", { search }), code(search)));
  const running = job.status === "running";
  const facts = {
    "Job id": code(job.job_id),
    "Correlation": job.correlation_ids.length > 0 && job.correlation_ids.map(correlation),
    "Queue": link(address("jobs", { queue: job.queue }), job.queue),
    "Batch": batch(job.batch_id),
    "Callback of": batch(job.callback_of),
    "Reason": job.reason && (running && job.reason === "cancelled" ? "cancelled; it ends when its worker reports" : job.reason),
    "Priority": number(job.priority),
    "Attempts": [number(job.attempt), h("small", {}, `${count(job.failures, "failure")}; it gives up after ${number(job.max_attempts)}`)],
    "Timeout": job.timeout && duration(job.timeout),
    "Worker": job.worker,
    "Created": when(job.created_at),
    "Last started": when(job.started_at),
    "Lease ends": running && when(job.due_at),
    "Ended": when(job.ended_at),
  };
  return h("dl", {}, Object.entries(facts).filter(([, value]) => value)
    .map(([name, value]) => h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value))));
}
