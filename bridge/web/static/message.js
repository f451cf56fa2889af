// One search over every route and the queue, and all that is known under the id as one tree.

import { callout, deadLetterAddress, jobLinkIn, routeName } from "./bridge-parts.js";
import { h } from "./dom.js";
import { briefDate, capital } from "./format.js";
import { address, code, empty, heading, link, muted, panel, searchForm, time, withCode } from "./parts.js";
import { shortJobId } from "./queue-parts.js";

const STAGES = { bus: "Bus", try: "Try", verdict: "Verdict", job: "Job", step: "Step", signal: "Signal", published: "Published", event: "Event", action: "Operator" };
const TONES = {
  succeeded: ["accepted", "succeeded", "sent", "received"],
  failed: ["failed", "rejected", "conflict", "malformed", "unmatched", "expired", "dead-lettered"],
  paused: ["withheld", "waiting", "blocked", "timed_out"],
  running: ["in_flight", "running", "ready", "scheduled", "sending"],
};

// The service searches afresh for each new `asked`.
const freshSearch = (search) => ({ search, asked: search && Date.now() });

export function message({ routes, queue, unfinished, error, now }, query, views) {
  const places = [...routes.map((route) => ({ ...route, title: routeName(route) })), ...(queue ? [{ ...queue, title: "Queue" }] : [])];
  const found = places.filter((place) => place.story.length);
  const remarks = (field, tone) => places.map((place) => place[field]?.map((text) => callout(tone, `${place.title}:`, text)));
  return [
    heading("Find a message"),
    searchForm("message", { label: "Correlation, message or job id", value: query.search, queryFor: freshSearch }),
    found.map((place) => panel(place.title, tree(place.story, { route: place.name, now, views }))),
    !found.length && panel(null, empty(whyEmpty(query, unfinished))),
    h("div", { class: "callouts" }, error && callout("failed", null, error), remarks("errors", "failed"), remarks("notes", "unknown")),
    places.length > 0 && h("div", { class: "coverage" },
      places.map(({ title, searched }) => searched.length > 0 && h("small", {}, `${title}: searched ${searched.join(", ")}.`)),
      unfinished ? h("small", {}, "Still searching…") : link(address("message", freshSearch(query.search)), "Search again")),
  ];
}

function whyEmpty({ search }, unfinished) {
  if (!search?.trim()) return "Enter an id to see each of its messages, their jobs, and all that those led to.";
  return unfinished ? "Searching…" : "Nothing was found in the places that are listed below. Ids are compared exactly.";
}

const tree = (entries, context) => h("ol", { class: "story" }, entries.map((each) => entry(each, context)));

function entry({ at, stage, what, name, detail, why, correlation_id, message_id, job_id, sequence_number, below }, context) {
  const isMessage = stage === "bus" && what === "sent", { route, now, views } = context;
  const tone = isMessage ? "unknown" : Object.keys(TONES).find((each) => TONES[each].includes(what)) ?? "unknown";
  const job = job_id && stage !== "verdict" && (jobLinkIn(views, job_id, code(shortJobId(job_id))) || code(job_id));
  return h("li", { class: tone },
    h("div", { class: "entry" },
      h("div", {},
        stage !== "note" && h("div", { class: "words" },
          muted(isMessage ? "Message" : STAGES[stage]), name && h("bdi", { class: "name" }, name),
          h("strong", {}, capital(what.replace("_", " ") || "unknown")), job,
          what === "dead-lettered" && link(deadLetterAddress(route, sequence_number), "Open the dead letter")),
        isMessage && h("div", { class: "words" }, message_id && h("span", {}, muted("id "), code(message_id)), h("span", {}, muted("correlation "), code(correlation_id))),
        detail && h("p", { class: "verbatim" }, detail),
        why && h("p", {}, withCode(why))),
      at && h("div", { class: "when" }, briefDate(at, now), " ", muted(time(at, now)))),
    below.length > 0 && tree(below, context));
}
