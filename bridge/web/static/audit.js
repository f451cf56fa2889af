// What operators did.

import { h } from "./dom.js";
import { capital, number } from "./format.js";
import { empty, heading, moment, muted, pager, panel, table, withCode } from "./parts.js";

export const actionsTable = (actions, now) =>
  table(actions, (each) => each.id, [
    ["Action", ({ action }) => capital(action)],
    ["On", ({ subject, filters }) => [h("bdi", {}, subject), filters && h("div", {}, muted(h("bdi", {}, filters)))], "wide"],
    ["Count", ({ count }) => count !== null && number(count), "number"],
    ["Who", ({ who, via }) => [h("bdi", {}, who), via && h("small", {}, "via ", h("bdi", {}, via))]],
    ["When", ({ at }) => moment(at, now), "number"],
  ]);

const audit = ({ actions, errors, next_cursor, now }, query) => [
  heading("Audit trail"),
  (errors ?? []).map((error) => h("p", { class: "error" }, withCode(capital(error)))),
  panel(null, actions.length ? actionsTable(actions, now) : empty("No action is on record.")),
  pager("audit", query, next_cursor),
];

export const AUDIT_VIEW = { path: "audit", tab: "Audit", draw: audit };
