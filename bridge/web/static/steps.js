// A job's steps, what it waits for, and its children.

import { h } from "./dom.js";
import { address, badge, code, link, muted, panel, stamp, table } from "./parts.js";
import { jobLink } from "./queue-parts.js";

const childOf = ({ child_id, child_kind }) => jobLink({ job_id: child_id, kind: child_kind });
const anyOf = (items) => items.map((item, index) => [index > 0 && " or ", item]);

export const waitsFor = ({ waits_for: { signals, children }, steps }) => [
  muted("Waiting for "),
  anyOf([
    ...signals.map((name) => ["the signal ", code(name)]),
    ...children.map((id) => ["the end of ", childOf(steps.find((step) => step.child_id === id))]),
  ]),
];

const TITLES = {
  step: ({ name }) => h("bdi", {}, name),
  signal: ({ name }) => ["Wait for ", code(name)],
  child: (step) => ["Wait for ", childOf(step)],
  sleep: () => "Sleep",
};

export const steps = ({ steps, ended_at, now }) =>
  steps.length > 0 && panel("Steps", table(steps, (step) => step.position, [
    ["Step", (step) => TITLES[step.type](step)],
    ["Status", (step) => badge(ended_at && step.status === "waiting" ? "unfinished" : step.status.replace("_", " "))],
    ["Result", (step) => step.result && code(step.result), "preview"],
    ["When", (step) => stamp(step.ended_at ?? step.created_at, now), "number"],
  ]));

export const children = ({ children, job_id }) =>
  children.length > 0 && panel("Children",
    table(children, (child) => child.job_id, [["Job", jobLink], ["Status", (child) => badge(child.status)]]),
    h("p", { class: "note" }, link(address("jobs", { parent_id: job_id }), "Show all its children")));
