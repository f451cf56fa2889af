// Replays and purges: their progress, and how they ended.

import { downloadBackup, stopOperation } from "./bridge-actions.js";
import { jobLinkIn, messageLink } from "./bridge-parts.js";
import { h } from "./dom.js";
import { capital, count, number } from "./format.js";
import { button, code, meter, muted, panel, time, withCode } from "./parts.js";

const MOST_ENDED = 3;
const RECENT_SECONDS = 3600;

const running = (operations) => operations.filter((each) => !each.ended_at);

export const runningOperations = ({ operations, now }) => list(running(operations), now);

export function latestOperations({ operations, now }, views) {
  const recent = operations.filter((each) => each.ended_at > now - RECENT_SECONDS);
  return list([...running(operations), ...recent.slice(0, MOST_ENDED)], now, views);
}

const list = (operations, now, views) =>
  operations.length > 0 && panel("Replays and purges", h("ul", { class: "operations" }, operations.map((each) => item(each, now, views))));

function item(operation, now, views) {
  const { id, verb, route, subject, edited, ended_at, backup, stopping } = operation, [word, tone] = condition(operation);
  return h("li", { "data-key": id },
    h("div", {},
      h("div", { class: "subject" }, h("span", { class: `badge ${tone}` }, word), " ", h("strong", {}, edited ? "Edit and replay" : capital(verb)), " ",
        route && muted(route, " · "), h("bdi", {}, subject)),
      ended_at ? [ending(operation, now), results(operation, views)] : progress(operation)),
    !ended_at && button("Stop", () => stopOperation(operation), { enabled: !stopping }),
    backup && button("Download backup", () => downloadBackup(backup)));
}

function condition({ ended_at, stopping, removed, count, error }) {
  if (!ended_at) return [stopping ? "stopping" : "running", "running"];
  if (removed === count) return ["done", "succeeded"];
  if (stopping && !error) return ["stopped", "paused"];
  return removed ? ["partly done", "paused"] : ["failed", "failed"];
}

function progress({ verb, steps, removed, count: total, holdup }) {
  const percentage = (100 * steps) / (verb === "purge" ? 2 * total : total);
  const text = verb === "replay" ? `Tried ${number(steps)} of ${number(total)}, and removed ${number(removed)}.`
    : removed ? `Removed ${number(removed)} of ${number(total)}.` : `Saved ${number(steps)} of ${number(total)} to the backup.`;
  return [meter(percentage, [["running", percentage]]), h("small", {}, text), holdup && h("div", { class: "error" }, withCode(holdup))];
}

const results = ({ verb, removed, job_id, message }, views) =>
  verb === "replay" && removed > 0 && message
    && h("div", { class: "links" }, job_id && jobLinkIn(views, job_id, "Open its job"), messageLink(message, "Show its story"));

function ending({ verb, count: total, removed, duplicates, ignored, kept, stopped, stopping, error, ended_at }, now) {
  const missed = total - removed - kept.reduce((sum, [, each]) => sum + each, 0), cause = error ?? (!stopping && stopped);
  return [
    h("div", {},
      `${verb === "purge" ? "Purged" : "Replayed"} ${number(removed)} of ${count(total, "dead letter")}. `,
      duplicates > 0 && `${number(duplicates)} already had a job. `,
      ignored > 0 && `A rule ignored ${number(ignored)}. `,
      missed > 0 && !(error || stopped) && `${number(missed)} had gone, or were locked by another receiver. `,
      muted(time(ended_at, now))),
    cause && h("div", { class: "error" }, withCode(capital(cause))),
    kept.map(([reason, each, example]) => h("div", { class: "error" }, `${number(each)} failed again with `, code(reason), example && [": ", withCode(example)])),
  ];
}
