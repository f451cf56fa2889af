// The lists of tenants, keys and recurring jobs.

import { h } from "./dom.js";
import { date, duration, number } from "./format.js";
import { address, code, empty, heading, link, muted, panel, table, time } from "./parts.js";
import { blockedLink, holders, keyName } from "./queue-parts.js";

// A viewer is not told their names.
export function tenants({ tenants, tenant_count, now }) {
  const jobs = ({ name }, status, ...content) => (name === null ? content : link(address("jobs", { tenant: name, status }), content));
  const counted = (status) => (tenant) => (tenant[status] ? jobs(tenant, status, number(tenant[status])) : muted("0"));
  return [
    heading("Tenants with the most jobs waiting"),
    panel(null,
      tenants.length === 0 ? empty("No job with a tenant is ready or blocked.") : table(tenants, (tenant) => tenant.name ?? tenants.indexOf(tenant), [
        ["Tenant", (tenant) => jobs(tenant, "pending", code(tenant.name ?? "(hidden)"))],
        ["Waiting", ({ ready, blocked }) => h("strong", {}, number(ready + blocked)), "number"],
        ["Ready", counted("ready"), "number"],
        ["Blocked", counted("blocked"), "number"],
        ["Longest wait", ({ due_since }) => duration(Math.floor(now - due_since)), "number"],
      ]),
      tenant_count > tenants.length && h("p", { class: "note" }, `Showing ${tenants.length} of ${number(tenant_count)}.`)),
  ];
}

export const keys = ({ keys }) => [
  heading("Busiest keys"),
  panel(null, keys.length === 0 ? empty("No concurrency key has a blocked job.") : table(keys, (key) => key.id, [
    ["Key", (key) => blockedLink(key, keyName(key))],
    ["Group", (key) => key.group],
    ["Blocked", (key) => blockedLink(key, h("strong", {}, number(key.blocked))), "number"],
    ["Limit", (key) => number(key.limit), "number"],
    ["Held by", holders, "wide"],
  ])),
];

export const recurring = ({ recurring, now }) => [
  heading("Recurring jobs"),
  panel(null, recurring.length === 0 ? empty("No job is declared with a cron schedule.") : table(recurring, (entry) => entry.kind, [
    ["Kind", ({ kind }) => link(address("jobs", { kind }), kind)],
    ["Schedule", (entry) => code(entry.cron)],
    ["Time zone", (entry) => entry.timezone],
    ["Next run", (entry) => nextRun(entry, now), "wide"],
  ])),
];

function nextRun({ next_at, next_in_zone, timezone }, now) {
  return [time(next_at, now), h("small", {}, `${next_in_zone} in ${timezone}`), h("small", {}, `${date(next_at)} here`)];
}
