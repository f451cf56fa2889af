// The dead letters of each route, in groups.

import { actOnDeadLetters, deleteBackup, downloadBackup, readAgain } from "./bridge-actions.js";
import { ago, bytes, callout, deadLetterAddress, routeName } from "./bridge-parts.js";
import { h } from "./dom.js";
import { capital, count, number } from "./format.js";
import { latestOperations } from "./operations.js";
import { address, button, code, filter, heading, link, muted, pager, panel, searchForm, stamp, table } from "./parts.js";

export function deadLetters(data, query, views) {
  const [first] = data.routes, narrowed = query.group || query.reason || query.where;
  return [
    heading("Dead letters"),
    searchForm("dead-letters",
      { label: "Where a field has a value", placeholder: "payload.customer=7", verb: "Select", value: query.where, queryFor: (where) => ({ ...query, cursor: "", where }) },
      data.route_names.length > 1 && filter("dead-letters", { route: query.route, where: query.where }, "route", data.route_names)),
    data.problem && callout("failed", null, `${capital(data.problem)}.`),
    narrowed && h("div", { class: "links" },
      query.group ? h("span", {}, "One group") : query.reason && h("span", {}, "Reason ", code(query.reason)),
      query.where && h("span", {}, "Where ", code(query.where)),
      link(address("dead-letters", { route: query.route }), "Show all dead letters")),
    latestOperations(data, views),
    data.routes.map((route) => ofRoute(route, query, data)),
    first?.messages?.length > 0 && panel("Messages, newest first", messages(first, data.now)),
    pager("dead-letters", query, first?.next_cursor),
    data.backups.length > 0 && panel("Backups", backups(data)),
  ];
}

function ofRoute(route, query, { now, operations }) {
  const { reason, group, where } = query, busy = operations.some((each) => each.route === route.name && !each.ended_at);
  const controls = (chosen, suffix, name) => ["replay", "purge"].map((verb) =>
    button(`${capital(verb)}${suffix}…`, () => actOnDeadLetters(verb, { route: route.name, where, ...chosen }),
      { enabled: !busy, "aria-label": `${capital(verb)} ${name}` }));
  const unlisted = route.group_count - route.groups.length;
  return h("section", { class: "panel route", "data-key": `route ${route.name}`, "aria-label": routeName(route) },
    h("div", { class: "heading" },
      h("h2", {}, routeName(route), " ", muted(total(route, reason || group, where))),
      h("div", { class: "actions" }, !group && route.total > 0 && controls({ reason }, reason || where ? " these" : " all", `all of ${routeName(route)}`))),
    h("div", { class: "callouts" },
      route.error && callout("failed", "The dead letters cannot be read.", route.error),
      route.partitioned && callout("unknown", null, "The entity is partitioned, so this list may leave some out.")),
    (route.reasons.length > 1 || (route.total > 0 && !route.groups.length)) && reasons(route, where),
    route.groups.length > 0 && groups(route, where, controls, now),
    h("div", { class: "footnotes" },
      unlisted > 0 && h("small", {}, `${count(unlisted, "smaller group")} not listed. Choose a reason to act on all of its groups.`),
      freshness(route)));
}

function total({ total, complete, error, indexed }, narrowed, where) {
  if (total) return `${count(total, "dead letter")}${complete ? "" : " so far"}`;
  return complete && !error && (where && indexed ? `None of ${count(indexed, "dead letter")} matches.` : narrowed ? "None of these is left." : "No dead letters.");
}

// A viewer's reasons have no times, and its "Other" stands for several that it cannot choose.
const reasons = ({ name, reasons }, where) =>
  h("div", { class: "links reasons" }, reasons.map(({ reason, count, oldest_at }) =>
    h("a", { href: (oldest_at !== undefined || reason !== "Other") && address("dead-letters", { route: name, reason, where }), "data-key": reason }, h("bdi", {}, reason), " ", muted(number(count)))));

const groups = ({ name, groups }, where, controls, now) =>
  table(groups, (group) => group.id, [
    ["Reason and description", ({ id, reason, pattern }) =>
      [link(address("dead-letters", { route: name, group: id, where }), h("bdi", {}, reason)), h("div", { class: "pattern" }, pattern)]],
    ["Count", (group) => h("strong", {}, number(group.count)), "number"],
    ["Oldest", (group) => stamp(group.oldest_at, now), "number"],
    ["Newest", (group) => stamp(group.newest_at, now), "number"],
    ["Actions", ({ id, reason }) => controls({ group: id }, "", reason), "controls"],
  ]);

function freshness(route) {
  const { complete, reading_for, age, indexed } = route, reading = reading_for !== null;
  const text = complete ? `Read ${ago(age)}.${reading ? " Reading again…" : ""}` : reading ? `Reading: ${number(indexed)} so far…` : !route.error && "Selecting…";
  return h("div", { class: "freshness" },
    button("Read again", () => readAgain(route), { enabled: !reading, "aria-label": `Read ${routeName(route)} again` }), h("small", {}, text));
}

const messages = ({ name, messages }, now) =>
  table(messages, (letter) => letter.sequence_number, [
    ["Message", ({ message_id, sequence_number }) => link(deadLetterAddress(name, sequence_number), code(message_id ?? `number ${sequence_number}`))],
    ["Type", (letter) => h("bdi", {}, letter.type)],
    ["Correlation", (letter) => code(letter.correlation_id)],
    ["Reason", ({ reason, description }) => [h("div", {}, reason), h("div", { class: "muted" }, description)], "preview"],
    ["Sent", (letter) => stamp(letter.enqueued_at, now), "number"],
  ]);

const backups = ({ backups, now }) => [
  h("p", { class: "note" }, "Purges and edits save the originals on the service's disk. ", code("sbridge send --from-backup FILE"), " sends them again."),
  table(backups, (file) => file.name, [
    ["File", ({ name, size }) => [code(name), h("small", {}, bytes(size))]],
    ["Route", ({ route }) => h("bdi", {}, route)],
    ["Saved by", ({ action, who }) => (action ? [capital(action), h("small", {}, h("bdi", {}, who))] : muted("unknown"))],
    ["Messages", (file) => number(file.count), "number"],
    ["Saved", (file) => stamp(file.at, now), "number"],
    ["Actions", (file) => [
      button("Download", () => downloadBackup(file.name), { "aria-label": `Download ${file.name}` }),
      button("Delete…", () => deleteBackup(file), { "aria-label": `Delete ${file.name}` }),
    ], "controls"],
  ]),
];
