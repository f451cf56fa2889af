// The lists of keys, batches and recurring jobs.

import { cancelBatch } from "./actions.js";
import { h, svg } from "./dom.js";
import { date, number } from "./format.js";
import { address, badge, button, code, empty, filter, heading, holders, keyName, link, muted, pager, panel, table, time } from "./parts.js";

export const keys = ({ keys }) => [
  heading("Busiest keys"),
  panel(null, keys.length === 0 ? empty("No concurrency key has a blocked job.") : table(keys, (key) => key.id, [
    ["Key", keyName],
    ["Group", (key) => key.group],
    ["Blocked", (key) => h("strong", {}, number(key.blocked)), "number"],
    ["Limit", (key) => number(key.limit), "number"],
    ["Held by", holders, "wide"],
  ])),
];

export const batches = ({ batches, next_cursor, now }, query) => [
  heading("Batches"),
  h("form", { class: "filters" }, filter("batches", query, "status", ["open", "running", "succeeded", "failed"])),
  panel(null, batches.length === 0 ? empty("No batches to show.") : table(batches, (batch) => batch.batch_id, [
    ["Batch", ({ batch_id }) => link(address("jobs", { batch_id }), code(batch_id.slice(-8)))], // its start is a time
    ["Status", ({ status, reason }) => [badge(status), reason && h("small", {}, reason)]],
    ["Progress", progress, "progress"],
    ["Metadata", ({ metadata }) => h("div", {}, ["{}", "null"].includes(metadata) ? muted("–") : code(metadata)), "preview"],
    ["Created", (batch) => time(batch.created_at, now), "number"],
    ["Actions", (batch) => !batch.ended_at && button("Cancel", () => cancelBatch(batch)), "controls"],
  ])),
  pager("batches", query, next_cursor),
];

function progress({ total_jobs, completed_jobs, failed_jobs, progress_percentage }) {
  const bar = { role: "progressbar", "aria-label": "Progress", "aria-valuenow": progress_percentage };
  const failed = total_jobs && (100 * failed_jobs) / total_jobs;
  return [
    svg("svg", { ...bar, viewBox: "0 0 100 1", preserveAspectRatio: "none" },
      svg("rect", { class: "failed", width: progress_percentage, height: 1 }),
      svg("rect", { class: "succeeded", width: Math.max(progress_percentage - failed, 0), height: 1 })),
    h("small", {},
      `${Math.floor(progress_percentage)}% · ${number(completed_jobs)} of ${number(total_jobs)} completed`,
      failed_jobs > 0 && ` · ${number(failed_jobs)} failed`),
  ];
}

export const recurring = ({ recurring, now }) => [
  heading("Recurring jobs"),
  panel(null, recurring.length === 0 ? empty("No job is declared with a cron schedule.") : table(recurring, (entry) => entry.kind, [
    ["Kind", ({ kind }) => link(address("jobs", { kind }), kind)],
    ["Schedule", (entry) => code(entry.cron)],
    ["Time zone", (entry) => entry.timezone],
    ["Next run", ({ next_at }) => [time(next_at, now), h("small", {}, date(next_at))], "wide"],
  ])),
];
