// The pieces that views are made of.

import { h } from "./dom.js";
import { capital, date, relative } from "./format.js";

export const PENDING = ["scheduled", "blocked", "ready"];
export const STATUSES = [...PENDING, "running", "succeeded", "failed", "discarded", "cancelled"];

export function address(view, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${view}${given && "?"}${given}`;
}

export const link = (href, ...content) => h("a", { href }, content);
export const button = (label, onclick, attributes) =>
  h("button", { type: "button", "data-key": label, onclick, ...attributes }, label);
export const muted = (...content) => h("span", { class: "muted" }, content);
export const code = (text) => h("code", {}, text);
export const badge = (status) => h("span", { class: `badge ${status}` }, status);
export const empty = (text) => h("p", { class: "empty" }, text);
export const time = (at, now) => h("time", { title: date(at) }, relative(at, now));
export const shortId = (id) => code(id.slice(0, 8));
export const jobLink = ({ job_id, kind }) => link(`#/jobs/${job_id}`, h("bdi", {}, kind), " ", shortId(job_id));
export const keyName = ({ key }) => (key === "" ? muted("(no key)") : code(key));

export const heading = (title, ...actions) =>
  h("div", { class: "heading" }, h("h1", { tabindex: -1 }, title), h("div", { class: "actions" }, actions));

export const panel = (title, ...content) =>
  h("section", { class: "panel", "data-key": title ?? "" }, title && h("h2", {}, title), content);

export function holders({ holders, held }) {
  const more = held > holders.length && h("li", {}, muted(`and ${held - holders.length} more`));
  const item = (job) => h("li", { "data-key": job.job_id }, jobLink(job), " ", badge(job.status));
  return h("ul", { class: "plain" }, holders.map(item), more);
}

// A column is a title, a function from an item to its cell, and a class. The first names the row.
export function table(items, keyOf, columns) {
  const cell = (item) => ([title, content, style], index) =>
    index ? h("td", { class: style, "data-label": title }, content(item)) : h("th", { scope: "row" }, content(item));
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title)))),
    h("tbody", {}, items.map((item) => h("tr", { "data-key": keyOf(item) }, columns.map(cell(item))))));
}

export function filter(view, query, name, choices) {
  const chosen = query[name] ?? "";
  const onchange = ({ target }) => (location.hash = address(view, { ...query, cursor: "", [name]: target.value }));
  const option = (value) => h("option", { value, "data-key": value, selected: value === chosen }, value || "All");
  return h("div", { class: "field" },
    h("label", { for: name }, capital(name)),
    h("select", { id: name, onchange }, [...new Set(["", ...choices, chosen])].map(option)));
}

export function pager(view, query, next) {
  const step = (label, cursor) => h("a", { href: address(view, { ...query, cursor }), "data-key": label }, label);
  const steps = [query.cursor && step("Newest", ""), next && step("Older", next)].filter(Boolean);
  return steps.length > 0 && h("nav", { class: "pager", "aria-label": "Pages" }, steps);
}
