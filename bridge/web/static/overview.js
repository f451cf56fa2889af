// The overview.

import { chart, total } from "./chart.js";
import { h } from "./dom.js";
import { capital, duration, number } from "./format.js";
import { address, badge, button, empty, heading, link, muted, panel, table, time } from "./parts.js";
import { CANCEL, actOnJobs, setPaused } from "./queue-actions.js";
import { PENDING, STATUSES } from "./queue-parts.js";

const SERIES = [["succeeded", "succeeded", "succeeded"], ["failed", "failed", "failed"]];
const SAVINGS = [
  ["coalesced", "Calls coalesced"],
  ["discarded", "Discarded by on_conflict"],
  ["dropped", "Dropped at max_blocked"],
];

export const overview = (data) => [
  heading("Overview", h("p", { class: "oldest" }, muted("Oldest waiting job: "), age(data.oldest, data.now) ?? "none")),
  h("div", { class: "tiles" }, STATUSES.map((status) => tile(status, data.jobs[status]))),
  panel("Last hour", chart(data.minutes, SERIES, "Jobs a minute") ?? empty("No job has succeeded or failed in the last hour.")),
  panel("Queues", queues(data), leftOut(data.queues, data.queue_count)),
  panel("Workers", workers(data), leftOut(data.workers, data.worker_count)),
  panel("Runs that policies avoided", savings(data)),
];

const age = (job, now) => job && link(`#/jobs/${job.job_id}`, duration(Math.floor(now - job.due_since)));
const leftOut = (shown, all) => all > shown.length && h("p", { class: "note" }, `Showing ${shown.length} of ${number(all)}.`);

const tile = (status, jobs) =>
  h("a", { href: address("jobs", { status }), class: jobs ? "tile" : "tile none" },
    h("span", { class: `dot ${status}` }, capital(status)), " ", h("strong", {}, number(jobs)));

function queues({ queues, now }) {
  if (!queues.length) return empty("No jobs yet. A queue appears here with its first job.");
  const counted = (status) => ({ name, jobs }) =>
    jobs[status] ? link(address("jobs", { queue: name, status }), number(jobs[status])) : muted("0");
  return h("div", { class: "queues" }, table(queues, (queue) => queue.name, [
    ["Queue", ({ name, paused }) => [link(address("jobs", { queue: name }), name), " ", paused && badge("paused")]],
    ...STATUSES.map((status) => [capital(status), counted(status), "number"]),
    ["Oldest", (queue) => age(queue.oldest, now) ?? muted("–"), "number"],
    ["Actions", controls, "controls"],
  ]));
}

function controls({ name, jobs, paused }) {
  const control = (label, enabled, onclick) => button(label, onclick, { "aria-label": `${label} ${name}`, enabled });
  return [
    control("Pause", !paused, () => setPaused(name, true)),
    control("Resume", paused, () => setPaused(name, false)),
    control("Clear", PENDING.some((status) => jobs[status]), () => actOnJobs(CANCEL, { status: "pending", queue: name })),
  ];
}

const MOST_NAMES = 8;

function taken(names) {
  if (!names) return muted(names === null ? "all" : "unknown");
  const more = names.length > MOST_NAMES && muted(` and ${number(names.length - MOST_NAMES)} more`);
  return h("span", { title: names.join(", ") }, names.slice(0, MOST_NAMES).join(", ") || muted("none"), more);
}

function workers({ workers, now }) {
  if (!workers.length) return empty("No worker has called in the last minute.");
  return table(workers, (worker) => worker.name, [
    ["Worker", ({ name }) => name],
    ["Kinds", ({ takes }) => taken(takes?.kinds)],
    ["Queues", ({ takes }) => taken(takes?.queues)],
    ["Running", ({ running }) => (running === null ? muted("–") : number(running)), "number"],
    ["Last seen", ({ seen_at, live }) => [!live && [badge("silent"), " "], time(seen_at, now)], "number"],
  ]);
}

const savings = ({ minutes, ever }) =>
  table(SAVINGS, ([outcome]) => outcome, [
    ["Cause", ([, title]) => title],
    ["Last hour", ([outcome]) => number(total(minutes, outcome)), "number"],
    ["All time", ([outcome]) => number(ever[outcome] ?? 0), "number"],
  ]);
