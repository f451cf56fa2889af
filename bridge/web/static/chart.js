// The last hour, a bar for each minute.

import { h, svg } from "./dom.js";
import { clock, number } from "./format.js";
import { empty } from "./parts.js";

const SERIES = ["succeeded", "failed"];

export const total = (minutes, outcome) => minutes.reduce((sum, minute) => sum + (minute[outcome] ?? 0), 0);

// A round number whose half is whole too.
function ceiling(peak) {
  const power = 10 ** Math.floor(Math.log10(peak));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= peak && top % 2 === 0);
}

function bar({ at, succeeded = 0, failed = 0 }, x, top) {
  const height = (jobs) => jobs && Math.max((100 * jobs) / top, 1.5); // one failure must still show
  const part = (style, y, size) => svg("rect", { class: style, x: x + 0.14, width: 0.72, y, height: size });
  const whole = height(succeeded + failed);
  return svg("g", {},
    svg("title", {}, `${clock(at)}: ${number(succeeded)} succeeded, ${number(failed)} failed`),
    part("column", 0, 100),
    part("succeeded", 100 - whole, whole),
    part("failed", 100 - height(failed), height(failed)));
}

export function chart(minutes) {
  const peak = Math.max(...minutes.map(({ succeeded = 0, failed = 0 }) => succeeded + failed));
  if (!peak) return empty("No job has succeeded or failed in the last hour.");
  const top = ceiling(peak), totals = SERIES.map((name) => `${number(total(minutes, name))} ${name}`);
  const axis = (style, labels) => h("div", { class: style, "aria-hidden": "true" }, labels.map((text) => h("span", {}, text)));
  const label = `Jobs a minute: ${totals.join(" and ")} in the last hour, ${number(peak)} in the busiest minute`;
  return h("figure", { class: "chart" },
    h("figcaption", {}, SERIES.map((name, n) => h("span", { class: `dot ${name}` }, totals[n])), h("span", {}, "Jobs a minute")),
    axis("y", [top, top / 2, 0].map(number)),
    svg("svg", { viewBox: `0 0 ${minutes.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      [0, 50, 100].map((y) => svg("line", { x1: 0, x2: minutes.length, y1: y, y2: y })),
      minutes.map((minute, x) => bar(minute, x, top))),
    axis("x", [clock(minutes[0].at), clock(minutes[30].at), "now"]));
}
