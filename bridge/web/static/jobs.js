// The list of jobs.

import { JOB_ACTIONS, actOnJobs } from "./actions.js";
import { h } from "./dom.js";
import { capital, firstLine, number } from "./format.js";
import { STATUSES, address, badge, button, code, empty, filter, heading, jobLink, link, muted, pager, panel, table, time } from "./parts.js";

export const jobs = (data, query) => [
  heading("Jobs", JOB_ACTIONS.map((action) => inBulk(action, data.jobs))),
  filters(data, query),
  query.batch_id && h("p", { class: "scope" },
    "In the batch ", code(query.batch_id), " ", link(address("jobs", { ...query, batch_id: "", cursor: "" }), "Show all jobs")),
  panel(null, data.jobs.length ? list(data) : empty(whyEmpty(data, query))),
  pager("jobs", query, data.next_cursor),
];

function inBulk(action, jobs) {
  const fitting = jobs.filter((job) => action.from.includes(job.status));
  const label = `${capital(action.verb)} ${fitting.length} listed…`;
  return fitting.length > 0 && button(label, () => actOnJobs(action, fitting), { "data-key": action.verb });
}

function filters({ queues, kinds }, query) {
  const onsubmit = (event) => {
    event.preventDefault();
    // An id names its jobs, so a filter left over from before would only hide them.
    location.hash = address("jobs", { search: document.getElementById("search").value.trim() });
  };
  return h("form", { class: "filters", role: "search", onsubmit },
    h("div", { class: "field search" },
      h("label", { for: "search" }, "Job or correlation id"),
      h("input", { id: "search", type: "search", value: query.search, autocomplete: "off", spellcheck: "false" }),
      h("button", {}, "Search")),
    filter("jobs", query, "status", STATUSES),
    filter("jobs", query, "queue", queues),
    filter("jobs", query, "kind", kinds));
}

function whyEmpty({ next_cursor, kinds }, query) {
  if (next_cursor) return "No match so far, but there are older jobs to look through.";
  if (query.search) return "No job matches. An id must be given in full.";
  return kinds.length ? "No job matches." : "No jobs yet.";
}

const list = ({ jobs, now }) =>
  table(jobs, (job) => job.job_id, [
    ["Job", jobLink],
    ["Status", (job) => badge(job.status)],
    ["Queue", (job) => job.queue],
    ["Arguments", preview, "preview"],
    ["Attempts", (job) => number(job.attempt), "number"],
    ["Created", (job) => time(job.created_at, now), "number"],
  ]);

const preview = ({ args, size, error }) => [
  h("div", {}, args === null ? muted(`Large: about ${number(Math.round(size / 1000))} kB`) : code(args)),
  error && h("div", { class: "error" }, firstLine(error)),
];
