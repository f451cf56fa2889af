// What an operator can do. Each is a `/v1` call, and whatever acts on many jobs asks first.

import { call, post } from "./api.js";
import { h } from "./dom.js";
import { capital, count } from "./format.js";
import { PENDING } from "./parts.js";

const NOTICE_MS = 8000;
const dialog = document.querySelector("dialog");
const notice = document.getElementById("notice");
let fading;

export const JOB_ACTIONS = [
  { verb: "retry", done: "Retried", from: ["failed", "discarded", "cancelled"], effect: "Each gets a fresh set of attempts." },
  { verb: "cancel", done: "Cancelled", from: [...PENDING, "running"], effect: "Those that are running are stopped." },
];

document.getElementById("accept").onclick = () => dialog.close("yes");
document.getElementById("decline").onclick = () => dialog.close();

function confirmed(question, consequence, accept) {
  for (const [id, text] of Object.entries({ question, consequence, accept })) {
    document.getElementById(id).textContent = text;
  }
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

// `action` returns the text to show when it is done.
async function perform(action) {
  clearTimeout(fading);
  notice.textContent = "Working…";
  notice.textContent = await action().catch((error) => `That did not work: ${error.message}.`);
  fading = setTimeout(() => (notice.textContent = ""), NOTICE_MS);
  dispatchEvent(new Event("acted"));
}

export const actOnJob = ({ verb, done }, job) =>
  perform(() => post(`v1/jobs/${job.job_id}/${verb}`).then(() => `${done} the job.`));

export async function actOnJobs({ verb, done, effect }, jobs) {
  const words = `${capital(verb)} ${count(jobs.length, "job")}`;
  if (!(await confirmed(`${words}?`, `This covers only the jobs listed on this page. ${effect}`, words))) return;
  await perform(async () => {
    const results = await Promise.allSettled(jobs.map((job) => post(`v1/jobs/${job.job_id}/${verb}`)));
    const refused = results.filter((result) => result.reason);
    const others = refused.length ? ` Skipped ${refused.length}: ${refused[0].reason.message}.` : "";
    return `${done} ${count(jobs.length - refused.length, "job")}.${others}`;
  });
}

const onQueue = (name, verb) => post(`v1/queues/${encodeURIComponent(name)}/${verb}`).then(JSON.parse);

export const togglePause = ({ name, paused }) =>
  perform(() => onQueue(name, paused ? "resume" : "pause").then(() => `${paused ? "Resumed" : "Paused"} ${name}.`));

export async function clearQueue(name, pending) {
  const consequence = `This cancels every pending job in it, ${count(pending, "job")} at the moment. Running jobs go on.`;
  if (!(await confirmed(`Clear the queue “${name}”?`, consequence, "Clear queue"))) return;
  await perform(() => onQueue(name, "clear").then(({ cancelled }) => `Cancelled ${count(cancelled, "job")}.`));
}

export async function cancelBatch({ batch_id, pending_jobs }) {
  const consequence = `This cancels its ${count(pending_jobs, "unfinished job")}, and the batch fails.`;
  if (!(await confirmed("Cancel this batch?", consequence, "Cancel batch"))) return;
  await perform(() => post(`v1/batches/${batch_id}/cancel`).then(() => "Cancelled the batch."));
}

// A plain link could not carry the token.
export const download = ({ job_id }) =>
  perform(async () => {
    const href = URL.createObjectURL(new Blob([await call(`v1/jobs/${job_id}`)], { type: "application/json" }));
    h("a", { href, download: `${job_id}.json` }).click();
    URL.revokeObjectURL(href);
    return "Downloaded the job.";
  });
