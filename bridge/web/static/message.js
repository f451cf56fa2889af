// One search over every route, and what happened to the message as one timeline.

import { searchAgain } from "./bridge-actions.js";
import { ago, callout, deadLetterAddress, routeName } from "./bridge-parts.js";
import { h } from "./dom.js";
import { capital, date } from "./format.js";
import { button, code, empty, heading, link, muted, panel, searchForm, time } from "./parts.js";

const STAGES = { bus: "Bus", try: "Try", verdict: "Verdict", job: "Job", step: "Step", child: "Child", event: "Event", action: "Operator" };
const TONES = {
  succeeded: ["accepted", "succeeded"],
  failed: ["failed", "rejected", "conflict", "malformed", "unmatched", "expired", "dead-lettered"],
  paused: ["withheld", "waiting", "blocked"],
  running: ["in_flight", "running", "ready", "scheduled"],
};

export function message({ routes, now }, query, views) {
  const found = routes.filter((route) => route.timeline.length), hasJobs = views.some((view) => view.path === "jobs/*");
  const searching = routes.some((route) => route.reading_for !== null);
  const remarks = (field, tone) => routes.map((route) => route[field].map((text) => callout(tone, `${routeName(route)}:`, text)));
  return [
    heading("Find a message"),
    searchForm("message", query, "Correlation, message or job id"),
    found.map((route) => panel(routeName(route), h("ol", { class: "timeline" }, route.timeline.map((entry) => step(entry, route, now, hasJobs))))),
    !found.length && panel(null, empty(whyEmpty(routes, searching))),
    h("div", { class: "callouts" }, remarks("errors", "failed"), remarks("notes", "unknown")),
    routes.length > 0 && h("div", { class: "freshness" },
      button("Search again", () => searchAgain(query.search), { enabled: !searching }),
      h("small", {}, searching ? "Still searching the bus…" : `The bus was searched ${ago(Math.max(...routes.map((route) => route.age)))}. News in the ledger appears by itself.`)),
  ];
}

function whyEmpty(routes, searching) {
  if (!routes.length) return "Enter an id to see what happened to its message: on the bus, in each try, in its job and in its events.";
  if (searching) return "Searching…";
  return routes.some((route) => route.errors.length) ? "Nothing was found in the parts that could be searched." : "Nothing was found. Ids are compared exactly.";
}

function step({ at, stage, what, detail, correlation_id, message_id, job_id, sequence_number }, route, now, hasJobs) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(what)) ?? "unknown";
  const named = (name, id) => h("span", {}, muted(name), " ", id);
  return h("li", { class: tone },
    h("div", { class: "when" }, at ? [time(at, now), h("small", {}, date(at))] : "now"),
    h("div", { class: "what" },
      h("div", {}, muted(STAGES[stage]), " ", h("strong", {}, capital(what.replace("_", " ") || "unknown"))),
      detail && h("p", { class: "verbatim" }, detail),
      h("div", { class: "links" },
        what === "sent" && named("correlation", code(correlation_id)),
        message_id && named("message", code(message_id)),
        job_id && named("job", hasJobs ? link(`#/jobs/${encodeURIComponent(job_id)}`, code(job_id)) : code(job_id)),
        what === "dead-lettered" && link(deadLetterAddress(route.name, sequence_number), "Open the dead letter"))));
}
