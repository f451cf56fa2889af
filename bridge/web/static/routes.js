// The routes: whether each moves, and if not, why.

import { setRoutePaused } from "./bridge-actions.js";
import { ago, callout, isSlow, routeName } from "./bridge-parts.js";
import { h } from "./dom.js";
import { capital, count, duration, number } from "./format.js";
import { runningOperations } from "./operations.js";
import { address, button, heading, link, muted, time } from "./parts.js";

const OUTCOME_TONES = { accepted: "succeeded", failed: "failed", rejected: "failed", malformed: "failed", unmatched: "failed", conflict: "failed" };

export const routes = (data) => [
  heading("Routes"),
  summary(data.routes),
  data.routes.map((route) => card(route, data)),
  runningOperations(data),
];

// A word and its tone. What an operator must mend first comes first.
function condition({ bus, ledger }) {
  const known = ledger.status;
  if (ledger.error) return ["ledger down", "failed"];
  if (isSlow(ledger)) return ["ledger not answering", "failed"];
  if (known?.paused) return ["paused", "paused"];
  if (bus.error || known?.replicas?.some((replica) => replica.bus_error)) return ["cannot read the bus", "failed"];
  if (!known) return ["reading", "unknown"];
  if (!known.replicas?.length) return ["no live replica", "failed"];
  if (known.gate.state === "shut") return ["target failing", "failed"];
  if (known.not_draining.length) return ["slowed", "paused"];
  if (isSlow(bus)) return ["bus slow", "paused"];
  if (known.events?.error) return ["events waiting", "paused"];
  return [known.rate_per_second || bus.status?.backlog ? "draining" : "idle", "succeeded"];
}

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
    h("div", { class: "callouts" }, causes(route, tone)),
    h("dl", { class: "figures" }, busFigures(route), ledgerFigures(route.ledger.status, now)),
    h("div", { class: "footnotes" }, outcomes(route.ledger.status, recent_seconds), freshness(route)));
}

function causes({ bus, ledger }, tone) {
  const trouble = (name, part) => [
    part.error && callout("failed", `The ${name} cannot be read.`, part.error),
    isSlow(part) && callout("paused", `The ${name} has not answered for ${duration(Math.floor(part.reading_for))}.`),
  ];
  const { not_draining = [], gate, events, unknown = {}, errors = [] } = ledger.status ?? {};
  return [
    trouble("ledger", ledger),
    trouble("bus", bus),
    not_draining.map((cause) => callout(tone, null, capital(cause))),
    gate?.target_answer && callout(tone, "The target's latest answer:", gate.target_answer),
    unknown.bridge && !errors.length && callout("unknown", null, capital(unknown.bridge)),
    events?.error && callout("paused", "Events cannot be published.", events.error),
  ];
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
  const read = (name, { age, error }) => (age === null ? `Reading the ${name}… ` : `${capital(name)} ${error ? "tried" : "read"} ${ago(age)}. `);
  const limits = bus.error ? [] : [...new Set(Object.values(bus.status?.unknown ?? {}))];
  return h("small", {}, read("bus", bus), read("ledger", ledger), limits.map((limit) => `${capital(limit)}. `));
}
