// The list of batches, and the view of one.

import { h } from "./dom.js";
import { indented, number } from "./format.js";
import { address, badge, block, button, code, empty, facts, filter, heading, link, meter, moment, muted, pager, panel, searchForm, stamp, table } from "./parts.js";
import { cancelBatch } from "./queue-actions.js";
import { batchLink, shortBatchId } from "./queue-parts.js";

const ENDINGS = ["succeeded", "discarded", "failed", "cancelled"];
const STATUS_CHOICES = ["open", "running", "succeeded", ["failed", "failed or cancelled"]];

export const batches = ({ batches, next_cursor, now }, query) => [
  heading("Batches"),
  searchForm("batches", { label: "Batch id, or text in its metadata", value: query.search }, filter("batches", query, "status", STATUS_CHOICES)),
  panel(null, batches.length === 0 ? empty(whyEmpty(next_cursor, query)) : table(batches, (batch) => batch.batch_id, [
    ["Batch", ({ batch_id }) => batchLink(batch_id)],
    ["Status", status],
    ["Progress", progress, "progress"],
    ["Metadata", ({ metadata }) => h("div", {}, metadata === "{}" ? muted("–") : code(metadata)), "preview"],
    ["Created", (batch) => stamp(batch.created_at, now), "number"],
    ["Actions", (batch) => !batch.ended_at && cancel(batch), "controls"],
  ])),
  pager("batches", query, next_cursor),
];

function whyEmpty(next, query) {
  if (next) return "No match so far, but there are older batches to look through.";
  return query.search || query.status ? "No batch matches." : "No batches yet.";
}

export const batch = (batch) => [
  heading(["Batch ", shortBatchId(batch.batch_id), " ", status(batch)], cancel(batch)),
  h("div", { class: "columns" },
    h("div", {},
      panel("Jobs", h("div", { class: "prose" }, h("div", {}, progress(batch)), members(batch))),
      panel("Metadata", block(indented(batch.metadata), "Metadata"))),
    h("div", {}, panel("Details", facts({
      "Batch id": code(batch.batch_id),
      "Reason": batch.reason,
      "Created": moment(batch.created_at, batch.now),
      "Ended": moment(batch.ended_at, batch.now),
    })))),
];

const cancel = (batch) => button("Cancel", () => cancelBatch(batch), { enabled: !batch.ended_at });

function status({ status, reason, ended_at }) {
  if (reason === "cancelled") return badge(ended_at ? "cancelled" : "cancelling");
  return [badge(status), reason && [" ", badge(reason)]];
}

const members = ({ batch_id }) =>
  h("div", { class: "links" }, ["", "pending", "running", "succeeded", "failed", "discarded", "cancelled"].map((status) =>
    link(address("jobs", { batch_id, status }), status ? `Show ${status}` : "Show all its jobs")));

// `ended` counts the members by the status that they have now. It is null if there are too many to count.
function progress({ total_jobs, pending_jobs, completed_jobs, failed_jobs, ended, progress_percentage }) {
  const parts = ended ? ENDINGS.map((status) => [status, ended[status] ?? 0, status])
    : [["succeeded", completed_jobs, "succeeded or discarded"], ["failed", failed_jobs, "failed or cancelled"]];
  // A batch that has finished keeps its counts, whatever becomes of its members.
  const since = ended ? failed_jobs - (ended.failed ?? 0) - (ended.cancelled ?? 0) : 0;
  return [
    meter(progress_percentage, parts.map(([style, jobs]) => [style, (100 * jobs) / (total_jobs || 1)])),
    h("small", {},
      `${Math.floor(progress_percentage)}% · ${number(total_jobs - pending_jobs)} of ${number(total_jobs)} ended`,
      parts.map(([, jobs, words]) => jobs > 0 && ` · ${number(jobs)} ${words}`),
      since > 0 && ` · ${number(since)} retried or deleted since the batch failed`),
  ];
}
