// The list of jobs.

import { h } from "./dom.js";
import { capital, count, firstLine, number } from "./format.js";
import { address, button, code, empty, filter, heading, link, muted, pager, panel, searchForm, stamp, table } from "./parts.js";
import { CANCEL, FILTER_NAMES, RETRY, actOnJobs } from "./queue-actions.js";
import { PENDING, STATUSES, batchLink, jobLink, jobProgress, jobStatus } from "./queue-parts.js";

export const jobs = (data, query, views) => [
  heading("Jobs", [RETRY, CANCEL].map((action) => inBulk(action, data))),
  searchForm("jobs", { label: "Job, batch or correlation id", value: query.search },
    filter("jobs", query, "status", ["pending", ...STATUSES]),
    filter("jobs", query, "queue", data.queues),
    filter("jobs", query, "kind", data.kinds),
    filter("jobs", query, "error_type", [...new Set(data.jobs.map((job) => job.error_type))].filter(Boolean).sort())),
  scope(data, query),
  panel(null, data.jobs.length ? list(data) : empty(whyEmpty(data, query, views))),
  pager("jobs", query, data.next_cursor),
];

function inBulk(action, { selection, total }) {
  const statuses = selection?.status === "pending" ? PENDING : [selection?.status];
  const enabled = selection !== null && total !== 0 && (!selection.status || statuses.some((each) => action.from.includes(each)));
  return button(`${capital(action.verb)} matching…`, () => actOnJobs(action, selection), { enabled });
}

// The total, and the filters that have no field of their own.
function scope({ total, selection }, query) {
  const given = { ...query, batch_id: selection?.batch_id ?? query.batch_id };
  const names = ["tenant", "batch_id", "parent_id", "correlation_id", "group", "key", "empty_key"].filter((name) => given[name]);
  const shown = (name) => h("span", {}, muted(FILTER_NAMES[name]), " ", name !== "empty_key" && (name === "batch_id" ? batchLink : code)(given[name]));
  return h("div", { class: "links" },
    total !== null && h("strong", {}, count(total, "job")),
    names.map(shown),
    names.length > 0 && link(address("jobs"), "Show all jobs"));
}

function whyEmpty({ next_cursor, kinds }, { search }, views) {
  if (next_cursor) return "No match so far, but there are older jobs to look through.";
  if (!search) return kinds.length ? "No job matches." : "No jobs yet.";
  const elsewhere = views.find((view) => view.lookUp)?.lookUp(search) ?? code("sbridge trace");
  return ["No job matches. To find a message that has no job, such as a dead letter, use ", elsewhere, "."];
}

const list = ({ jobs, now }) =>
  table(jobs, (job) => job.job_id, [
    ["Job", jobLink],
    ["Status", jobStatus],
    ["Queue", ({ queue, tenant }) => [queue, tenant && h("small", {}, link(address("jobs", { tenant }), h("bdi", {}, tenant)))]],
    ["Arguments", preview, "preview"],
    ["Attempts", (job) => number(job.attempt), "number"],
    ["Created", (job) => stamp(job.created_at, now), "number"],
    ["Ended", (job) => stamp(job.ended_at, now), "number"],
  ]);

const preview = ({ status, args, size, error, error_type, progress }) => [
  h("div", {}, args === null ? muted(`Large: about ${number(Math.round(size / 1000))} kB`) : code(args)),
  error && h("div", { class: "error" }, error_type && `${error_type}: `, firstLine(error)),
  status === "running" && progress && h("div", {}, jobProgress(progress)),
];
