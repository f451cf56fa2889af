// A job's steps, what it waits for, and its children.

import { h } from "./dom.js";
import { address, badge, code, link, panel, table, time } from "./parts.js";
import { jobLink } from "./queue-parts.js";

const childOf = ({ child_id, child_kind }) => jobLink({ job_id: child_id, kind: child_kind });
const anyOf = (items) => items.map((item, index) => [index > 0 && " or ", item]);

export function waitsFor({ waits_for: { signals, children, until }, steps, due_at, now }) {
  const causes = [
    ...signals.map((name) => ["the signal ", code(name)]),
    ...children.map((id) => ["the end of ", childOf(steps.find((step) => step.child_id === id))]),
  ];
  if (!causes.length) return ["It sleeps, and goes on ", time(due_at, now), "."];
  return ["It waits for ", anyOf(causes), ". ", until ? ["At the latest it goes on ", time(due_at, now), "."] : "It has no timeout."];
}

const TITLES = {
  step: ({ name }) => h("bdi", {}, name),
  signal: ({ name }) => ["Wait for ", code(name)],
  child: (step) => ["Wait for ", childOf(step)],
  sleep: () => "Sleep",
};

export const steps = ({ steps, now }) =>
  steps.length > 0 && panel("Steps", table(steps, (step) => step.position, [
    ["Step", (step) => TITLES[step.type](step)],
    ["Status", (step) => badge(step.status.replace("_", " "))],
    ["Result", (step) => step.result && code(step.result), "preview"],
    ["When", (step) => time(step.ended_at ?? step.created_at, now), "number"],
  ]));

export const children = ({ children, job_id }) =>
  children.length > 0 && panel("Children",
    table(children, (child) => child.job_id, [["Job", jobLink], ["Status", (child) => badge(child.status)]]),
    h("p", { class: "note" }, link(address("jobs", { parent_id: job_id }), "Show all its children")));
