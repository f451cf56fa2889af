// What surrounds every view: the navigation, the switches, and the line that says when the view is not up to date.

import { notices } from "./actions.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { link, withCode } from "./parts.js";

export const main = h("main");
export const live = h("input", { type: "checkbox", checked: true });
export const signOut = h("button", { hidden: true, onclick: leave }, "Sign out");

const nav = h("nav", { "aria-label": "Views" });
const staleness = h("p", { id: "staleness", role: "alert" });

function leave() {
  sessionStorage.clear(); // with the token go the edits that were not sent
  location.reload();
}

export function buildFrame(name, views, links) {
  nav.append(
    ...views.filter(({ tab }) => tab).map(({ path, tab }) => link(`#/${path}`, tab)),
    ...Object.entries(links).map(([text, href]) => link(href, text)));
  document.body.append(
    h("header", {},
      h("a", { class: "brand", href: "#/" }, h("img", { src: "page/static/icon.svg", alt: "", width: 22, height: 22 }), name),
      nav,
      h("div", { class: "session" }, h("label", {}, live, " Auto-refresh"), signOut)),
    main,
    h("footer", {}, notices, staleness)); // it floats, so that a message never moves the view
}

export function markTab(path) {
  for (const tab of nav.children) tab.ariaCurrent = tab.hash === `#/${path}` ? "page" : null;
}

// With no `reason`, the view is up to date. `since` is when its data came.
export function sayIfStale(reason, since, { failing = false } = {}) {
  const text = reason ? `Not ${since ? `updated since ${clock(since, "medium")}` : "up to date"}: ${reason}.` : "";
  staleness.className = failing ? "failed" : "paused";
  if (staleness.textContent !== text.replaceAll("`", "")) staleness.replaceChildren(...(text ? withCode(text) : [])); // or a screen reader would repeat it
}
