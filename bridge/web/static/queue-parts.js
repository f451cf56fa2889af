// The pieces that several of the queue's views share.

import { h } from "./dom.js";
import { address, badge, code, link, meter, muted } from "./parts.js";

export const PENDING = ["scheduled", "blocked", "ready"];
export const STATUSES = [...PENDING, "running", "succeeded", "failed", "discarded", "cancelled"];

// A job's id ends with its number, by which the search finds it. A batch's id starts with a time.
export const shortJobId = (id) => id.slice(-12).replace(/^0{1,4}/, "");
export const shortBatchId = (id) => id.slice(-8);

export const jobLink = ({ job_id, kind }) => link(`#/jobs/${job_id}`, h("bdi", {}, kind), " ", code(shortJobId(job_id)));
export const batchLink = (id) => link(`#/batches/${id}`, code(shortBatchId(id)));
export const keyName = ({ key }) => (key === "" ? muted("(no key)") : code(key));
export const blockedLink = ({ group, key }, ...content) => link(address("jobs", { status: "blocked", group, key, empty_key: key === "" }), content);

export const jobStatus = ({ status, cancelling }) => [badge(status), Boolean(cancelling) && [" ", badge("cancelling")]];

export const jobProgress = ({ fraction, note }) => [
  meter(100 * fraction, [["running", 100 * fraction]]),
  h("small", {}, `${Math.floor(100 * fraction + 1e-9)}%`, note && [" · ", h("bdi", {}, note)]),
];

export function holders({ holders, held }) {
  const more = held > holders.length && h("li", {}, muted(`and ${held - holders.length} more`));
  const item = (job) => h("li", { "data-key": job.job_id }, jobLink(job), " ", badge(job.status),
    Boolean(job.paused) && [" in the paused queue ", code(job.queue)]);
  return h("ul", { class: "plain" }, holders.map(item), more);
}
