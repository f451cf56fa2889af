// The last hour, a bar for each minute.

import { h, svg } from "./dom.js";
import { clock, number } from "./format.js";

export const total = (minutes, outcome) => minutes.reduce((sum, minute) => sum + (minute[outcome] ?? 0), 0);

// A round number whose half is whole too.
function ceiling(peak) {
  const power = 10 ** Math.floor(Math.log10(peak || 1));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= peak && top % 2 === 0);
}

const axis = (style, labels) => h("div", { class: style, "aria-hidden": "true" }, labels.map((text) => h("span", {}, text)));
const backlogOf = ({ backlog, backlog_exact }) => `${number(backlog)}${backlog_exact ? "" : "+"}`;
const hasBacklog = (minute) => typeof minute.backlog === "number";

function bar(minute, x, series, top) {
  let y = 100;
  const part = (style, height) => svg("rect", { class: style, x: x + 0.14, width: 0.72, y: (y -= height), height });
  const counts = series.map(([field, words]) => `${number(minute[field] ?? 0)} ${words}`);
  return svg("g", {},
    svg("title", {}, `${clock(minute.at)}: ${counts.join(", ")}${hasBacklog(minute) ? `; backlog ${backlogOf(minute)}` : ""}`),
    svg("rect", { class: "column", x, width: 1, y: 0, height: 100 }),
    series.toReversed().map(([field, , style]) => minute[field] > 0 && part(style, Math.max((100 * minute[field]) / top, 1.5)))); // one must still show
}

// A step for each minute, and a gap where the backlog is not known.
function backlogLine(minutes, top) {
  const step = (minute, x) => `${x && hasBacklog(minutes[x - 1]) ? "L" : "M"}${x} ${100 - (100 * minute.backlog) / top}h1`;
  return svg("path", { class: "backlog", d: minutes.map((minute, x) => (hasBacklog(minute) ? step(minute, x) : "")).join("") });
}

// Each of `series` is a field of a minute, its words and its class. A `backlog` has the axis on the right.
export function chart(minutes, series, unit) {
  const peak = Math.max(...minutes.map((minute) => series.reduce((sum, [field]) => sum + (minute[field] ?? 0), 0)));
  const highest = minutes.filter(hasBacklog).toSorted((a, b) => a.backlog - b.backlog).at(-1), backlog = highest?.backlog > 0 && highest;
  if (!peak && !backlog) return null;
  const top = ceiling(peak), backlogTop = backlog && ceiling(backlog.backlog);
  const totals = series.map(([field, words]) => `${number(total(minutes, field))} ${words}`), largest = backlog && `backlog, ${backlogOf(backlog)} at its highest`;
  const label = `${unit}: ${totals.join(" and ")} in the last hour, ${number(peak)} in the busiest minute${largest ? `; ${largest}` : ""}`;
  return h("figure", { class: "chart" },
    h("figcaption", {}, series.map(([, , style], n) => h("span", { class: `dot ${style}` }, totals[n])),
      largest && h("span", { class: "dot line" }, `${largest} (right)`), h("span", {}, unit)),
    axis("y", [top, top / 2, 0].map(number)),
    svg("svg", { viewBox: `0 0 ${minutes.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      [0, 50, 100].map((y) => svg("line", { x1: 0, x2: minutes.length, y1: y, y2: y })),
      minutes.map((minute, x) => bar(minute, x, series, top)),
      backlog && backlogLine(minutes, backlogTop)),
    backlog && axis("y right", [backlogTop, backlogTop / 2, 0].map(number)),
    axis("x", [clock(minutes[0].at), clock(minutes[30].at), "now"]));
}
