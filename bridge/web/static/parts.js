// The pieces that views are made of.

import { h, svg } from "./dom.js";
import { briefDate, capital, date, relative } from "./format.js";

export function address(view, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${view}${given && "?"}${given}`;
}

export const link = (href, ...content) => h("a", { href }, content);
// A button keeps its place and its meaning. One that does not apply is not `enabled`, but can still hold the focus.
export const button = (label, onclick, { enabled = true, ...attributes } = {}) =>
  h("button", { type: "button", "data-key": label, "aria-disabled": !enabled && "true", onclick, ...attributes }, label);
export const muted = (...content) => h("span", { class: "muted" }, content);
export const code = (text) => h("code", {}, text);
export const badge = (status) => h("span", { class: `badge ${status}` }, status);
export const empty = (text) => h("p", { class: "empty" }, text);
export const time = (at, now) => h("time", { title: date(at) }, relative(at, now));
export const moment = (at, now) => at && [time(at, now), h("small", {}, date(at))];
export const stamp = (at, now) => at && [time(at, now), h("small", {}, briefDate(at, now))];
// The services put commands and names between backticks.
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));
export const block = (text, label) => h("pre", { tabindex: 0, role: "group", "aria-label": label }, text);

export const heading = (title, ...actions) =>
  h("div", { class: "heading" }, h("h1", { tabindex: -1 }, title), h("div", { class: "actions" }, actions));

export const panel = (title, ...content) =>
  h("section", { class: "panel", "data-key": title ?? "" }, title && h("h2", {}, title), content);

// Values by name. An empty one is left out.
export const facts = (values) =>
  h("dl", {}, Object.entries(values).filter(([, value]) => value)
    .map(([name, value]) => h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value))));

// A progress bar. Each part is a class and a percentage.
export function meter(percentage, parts) {
  let end = 0;
  const part = ([style, width]) => svg("rect", { class: style, x: (end += width) - width, width, height: 1 });
  const bar = { class: "meter", role: "progressbar", "aria-label": "Progress", "aria-valuenow": Math.round(percentage) };
  return svg("svg", { ...bar, viewBox: "0 0 100 1", preserveAspectRatio: "none" }, parts.map(part));
}

// A column is a title, a function from an item to its cell, and a class. The first names the row.
export function table(items, keyOf, columns) {
  const cell = (item) => ([title, content, style], index) =>
    index ? h("td", { class: style, "data-label": title }, content(item)) : h("th", { scope: "row" }, content(item));
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title)))),
    h("tbody", {}, items.map((item) => h("tr", { "data-key": keyOf(item) }, columns.map(cell(item))))));
}

// `queryFor(text)` gives the query of the view that answers it. By default it drops every filter, since one that is left
// over from before would only hide what is searched for.
export function searchForm(view, { label, value, queryFor = (search) => ({ search }), verb = "Search", placeholder }, ...filters) {
  const onsubmit = (event) => {
    event.preventDefault();
    const before = location.hash;
    location.hash = address(view, queryFor(document.getElementById("search").value.trim()));
    if (location.hash === before) dispatchEvent(new Event("acted"));
  };
  return h("form", { class: "filters", role: "search", onsubmit },
    h("div", { class: "field search" },
      h("label", { for: "search" }, label),
      h("input", { id: "search", type: "search", value, placeholder, autocomplete: "off", spellcheck: "false" }),
      h("button", {}, verb)),
    filters);
}

// A choice is a value, or a value and its label.
export function filter(view, query, name, choices) {
  const chosen = query[name] ?? "";
  const labels = new Map([["", "All"], ...choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]))]);
  if (!labels.has(chosen)) labels.set(chosen, chosen);
  const onchange = ({ target }) => (location.hash = address(view, { ...query, cursor: "", [name]: target.value }));
  const option = ([value, label]) => h("option", { value, "data-key": value, selected: value === chosen }, label);
  return h("div", { class: "field" },
    h("label", { for: name }, capital(name).replace("_", " ")),
    h("select", { id: name, onchange }, [...labels].map(option)));
}

export function pager(view, query, next) {
  const step = (label, cursor) => h("a", { href: address(view, { ...query, cursor }), "data-key": label }, label);
  const steps = [query.cursor && step("Newest", ""), next && step("Older", next)].filter(Boolean);
  return steps.length > 0 && h("nav", { class: "pager", "aria-label": "Pages" }, steps);
}
