// The routes: whether each moves, and if not, why.

import { endWaits, setRoutePaused } from "./bridge-actions.js";
import { ago, callout, isSlow, routeName } from "./bridge-parts.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { briefDate, capital, count, duration, number } from "./format.js";
import { runningOperations } from "./operations.js";
import { address, button, heading, link, muted, time, withCode } from "./parts.js";

const SERIES = [["accepted", "accepted", "succeeded"], ["failed", "failed POSTs", "paused"], ["dead_lettered", "dead-lettered", "failed"]];
const OUTCOME_TONES = { accepted: "succeeded", failed: "failed", rejected: "failed", malformed: "failed", unmatched: "failed", conflict: "failed" };

export const routes = (data) => [
  heading("Routes"),
  summary(data.routes),
  data.routes_error && callout("failed", "The routes file has a mistake, so these are the routes from before.", data.routes_error),
  data.routes.map((route) => card(route, data)),
  runningOperations(data),
];

// A word and its tone. What an operator must mend first comes first.
function condition({ bus, ledger, causes: [cause] }) {
  if (cause && (!cause.slows || cause.code === "paused")) return [cause.title, toneOf(cause)];
  if (ledger.error) return ["cannot read the ledger", "failed"];
  if (isSlow(ledger)) return ["ledger not answering", "failed"];
  if (bus.error) return ["cannot read the bus", "failed"];
  if (!ledger.status) return ["reading", "unknown"];
  if (cause) return [cause.title, toneOf(cause)];
  return [ledger.status.rate_per_second || bus.status?.backlog ? "draining" : "idle", "succeeded"];
}

const toneOf = ({ slows }) => (slows ? "paused" : "failed");

function summary(all) {
  const having = (...tones) => all.filter((route) => tones.includes(condition(route)[1]));
  const held = having("failed", "paused");
  const names = held.map((route) => `${routeName(route)} (${condition(route)[0]})`).join(", ");
  const [tone, text] = held.length ? [having("failed").length ? "failed" : "paused", `Needs attention: ${names}.`]
    : having("unknown").length ? ["unknown", "Reading the ledger…"] : ["succeeded", "Nothing holds the bridge back."];
  return h("p", { class: `summary dot ${tone}` }, text);
}

function card(route, { now, recent_seconds }) {
  const [word, tone] = condition(route), paused = route.ledger.status?.paused;
  const control = (label, wanted, enabled) =>
    button(label, () => setRoutePaused(route, wanted), { enabled, "aria-label": `${label} ${routeName(route)}` });
  return h("section", { class: `panel route ${tone}`, "data-key": route.name, "aria-label": routeName(route) },
    h("div", { class: "heading" },
      h("h2", {}, routeName(route), " ", h("span", { class: `badge ${tone}` }, word), " ", route.name && route.name !== route.entity && muted(route.entity)),
      h("div", { class: "actions" }, control("Pause", true, !paused), control("Resume", false, Boolean(paused)))),
    h("div", { class: "callouts" }, causes(route, now)),
    h("dl", { class: "figures" }, busFigures(route), ledgerFigures(route.ledger.status, now)),
    lastHour(route),
    h("div", { class: "footnotes" }, outcomes(route.ledger.status, recent_seconds), freshness(route)));
}

function causes(route, now) {
  const { bus, ledger, causes } = route, isTold = causes.some((each) => each.code === "ledger_down");
  return [
    causes.map((each) => cause(each, route, now)),
    ledger.error && !isTold && callout("failed", "The ledger cannot be read.", ledger.error),
    isSlow(ledger) && callout("paused", `The ledger has not answered for ${duration(Math.floor(ledger.reading_for))}.`),
    bus.error && callout("failed", "The bus cannot be read.", bus.error),
  ];
}

function cause({ code, what, fix, slows, messages, at_least, since, answer }, route, now) {
  const extent = [
    messages > 0 && `It holds ${at_least ? "at least " : ""}${count(messages, "message")}.`,
    since && `The trouble began ${ago(now - since)}, at ${briefDate(since, now)}.`,
  ];
  return h("div", { class: `callout cause ${toneOf({ slows })}`, "data-key": what },
    h("div", {},
      h("p", {}, h("strong", {}, withCode(what)), " ", extent.filter(Boolean).join(" ")),
      answer && h("p", {}, muted("Its latest answer: "), h("bdi", {}, answer)),
      h("p", {}, withCode(fix))),
    code === "throttled" && button("End the waits", () => endWaits(route), { "aria-label": `End the waits of ${routeName(route)}` }));
}

// The bridge counts a backlog once a minute, and the page's own count is newer.
function lastHour({ bus, ledger }) {
  const minutes = (ledger.status?.minutes ?? []).map((each) => ({ ...each, at: 60 * each.minute }));
  const { backlog, backlog_exact } = bus.status ?? {};
  if (minutes.length && backlog > minutes.at(-1).backlog) Object.assign(minutes.at(-1), { backlog, backlog_exact });
  return minutes.length > 0 && chart(minutes, SERIES, "Messages a minute");
}

const figure = (name, value, remark) =>
  h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, h("strong", {}, value ?? muted("unknown")), remark && h("small", {}, remark)));

function busFigures({ name, bus: { status } }) {
  const counted = (field) => (status?.[field] ?? null) === null ? null : `${number(status[field])}${status[`${field}_exact`] ? "" : "+"}`;
  const age = status?.oldest_age_seconds ?? null, dead = counted("dead_letters");
  return [
    figure("Backlog", counted("backlog")),
    figure("Oldest message", age === null ? (status?.backlog === 0 ? "none" : null) : duration(Math.floor(age))),
    figure("Dead letters", status?.dead_letters ? link(address("dead-letters", { route: name }), dead) : dead),
  ];
}

function ledgerFigures(status, now) {
  const { rate_per_second: rate = null, replicas, last_tick_at } = status ?? {};
  return [
    figure("Rate", rate === null ? null : `${number(rate >= 10 ? Math.round(rate) : rate)}/s`),
    figure("Live replicas", replicas && number(replicas.length), replicas?.map((replica) => replica.name).join(", ")),
    figure("Last tick", last_tick_at ? time(last_tick_at, now) : replicas && "none"),
  ];
}

function outcomes(status, seconds) {
  if (!status?.recent_outcomes) return null;
  const found = Object.entries(status.recent_outcomes).filter(([, total]) => total), { unpublished, lag_seconds } = status.events ?? {};
  return h("div", { class: "links" },
    muted(`Last ${duration(seconds)}:`, !found.length && " no messages"),
    found.map(([outcome, total]) =>
      h("span", { class: `dot ${OUTCOME_TONES[outcome] ?? "unknown"}` }, outcome === "failed" ? count(total, "failed POST") : `${number(total)} ${outcome}`)),
    unpublished > 0 && h("span", { class: "dot paused" }, `${count(unpublished, "event")} unpublished for ${duration(lag_seconds)}`));
}

function freshness({ bus, ledger }) {
  const read = (name, part) => (part.age === null ? `Reading the ${name}… `
    : `${capital(name)} ${part.error ? "tried" : "read"} ${ago(part.age)}${isSlow(part) ? ", and being read again" : ""}. `);
  const limits = bus.error ? [] : [...new Set(Object.values(bus.status?.unknown ?? {}))];
  return h("small", {}, read("bus", bus), read("ledger", ledger), limits.map((limit) => withCode(`${capital(limit)}. `)));
}
