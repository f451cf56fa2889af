// What an operator can do to the bridge. Whatever acts on dead letters asks first.

import { perform } from "./actions.js";
import { post, readFile } from "./api.js";
import { callout, routeName } from "./bridge-parts.js";
import { h, save } from "./dom.js";
import { capital, count, number } from "./format.js";
import { facts } from "./parts.js";

const EFFECTS = {
  replay: "Each is POSTed to the target, even while the route is paused. Those that it accepts are removed, and the others stay.",
  purge: "They are saved to a backup, which you can download, and then removed.",
  edit: "The original is saved to a backup, and the new body is POSTed to the target. If it is accepted, the dead letter is removed.",
};

export const setRoutePaused = (route, paused) =>
  perform(`pause route ${route.name}`, async () => {
    const { live_replicas, warning } = await post("page/routes/pause", "paused", { route: route.name, paused });
    const effect = warning ? `Note that ${warning}.` : live_replicas ? "Its replicas follow within 2 s." : "No replica is live.";
    return `${paused ? "Paused" : "Resumed"} ${routeName(route)}. ${effect}`;
  });

export const endWaits = (route) =>
  perform(`end waits ${route.name}`, async () => {
    await post("page/routes/end-waits", "now", { route: route.name });
    return "The throttled messages are being tried again.";
  });

function question(plan, asNew) {
  const accept = `${capital(plan.verb)} ${count(plan.count, "dead letter")}`;
  const details = [
    facts({
      "Route": plan.route || plan.entity,
      "Chosen": h("bdi", {}, plan.subject),
      "Reasons": plan.reasons.map(([reason, each]) => h("div", {}, `${number(each)} ${reason}`)),
    }),
    h("p", {}, EFFECTS[plan.edited ? "edit" : plan.verb], plan.count > 1 && " Dead letters that arrive from now on are not affected."),
    plan.still_reading && callout("paused", null, "The list is still being read. This acts only on those that have been counted so far."),
    plan.warning && callout("paused", null, capital(plan.warning)),
    plan.verb === "replay" && (plan.conflicts > 0 || plan.edited)
      && h("label", {}, asNew, " If a correlation id already has a job for another body, make a second job under a new id."),
  ];
  return { question: `${accept}?`, details, accept };
}

// `chosen` has a `route`, and may have a `reason`, a `group` and a `where`, or one message's `sequence_number` and `enqueued_at`,
// with or without a new `body`.
export const actOnDeadLetters = (verb, chosen) =>
  perform(`dead letters ${chosen.route}`, async ({ ask }) => {
    const plan = await post("page/operations", "id", { verb, ...chosen }), asNew = h("input", { type: "checkbox" });
    if (!(await ask(question(plan, asNew)))) return;
    await post(`page/operations/${plan.id}/start`, "id", { as_new: asNew.checked });
    scrollTo(0, 0); // where its progress appears
    return `Started the ${verb}. It goes on if you close this tab.`;
  });

export const stopOperation = ({ id, verb }) =>
  perform(`stop ${id}`, async () => {
    const { ended_at } = await post(`page/operations/${id}/stop`, "id");
    return ended_at ? `The ${verb} had already ended.` : "It stops once the messages under way are done.";
  });

export const readAgain = ({ name }) =>
  perform(`read ${name}`, async () => {
    await post("page/dead-letters/read", "now", { route: name });
    return "Reading the dead letters again.";
  });

export const deleteBackup = ({ name, count: letters }) =>
  perform(`delete ${name}`, async ({ ask }) => {
    const details = h("p", {}, `${name} may be the only copy of its ${count(letters, "message")}.`);
    if (!(await ask({ question: "Delete this backup?", details, accept: "Delete the backup" }))) return;
    await post(`page/backups/${name}/delete`, "now");
    return "Deleted the backup.";
  });

export const downloadBackup = (name) =>
  perform(`download ${name}`, async () => {
    save(await readFile(`page/backups/${name}`, "application/jsonl"), name);
    return "Downloaded the backup.";
  });
