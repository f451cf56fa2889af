// Shows the view that the address names, and keeps it fresh.

import { forgetToken, hasToken, keepToken, read } from "./api.js";
import { h, patch } from "./dom.js";
import { capital } from "./format.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { batches, keys, recurring } from "./listings.js";
import { overview } from "./overview.js";
import { empty, heading, panel } from "./parts.js";

const REFRESH_MS = 2000;
const VIEWS = [
  [/^$/, overview],
  [/^jobs$/, jobs],
  [/^jobs\/\w+$/, job],
  [/^keys$/, keys],
  [/^batches$/, batches],
  [/^recurring$/, recurring],
];

const main = document.querySelector("main");
const [problem, live, signOut] = ["problem", "live", "sign-out"].map((id) => document.getElementById(id));
let timer, latest = 0, shown = null;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest, place = new URL(`http://view/${location.hash.replace(/^#\/*/, "")}`);
  const path = place.pathname.slice(1), view = VIEWS.find(([pattern]) => pattern.test(path))?.[1];
  markTab(path.split("/")[0]);
  if (!view) return show(place, message("Not found", "There is no such view."));
  try {
    const data = await read(`page/${path || "overview"}${place.search}`);
    if (turn !== latest) return;
    show(place, view(data, Object.fromEntries(place.searchParams)));
  } catch (error) {
    if (turn !== latest) return;
    if (error.status === 401 || (error.status === 403 && hasToken())) return askForToken(error.status);
    explain(place, error);
  }
  if (!document.hidden && (live.checked || problem.textContent)) timer = setTimeout(refresh, REFRESH_MS);
}

function explain(place, error) {
  if (error.status === 404 || error.status === 422) {
    return show(place, message("Not found", `${capital(error.message)}.`));
  }
  if (place.href !== shown?.href) show(place, message("Waiting for the service", "This view appears once it answers."));
  const text = `Not up to date: ${error.message}. Trying again…`;
  if (problem.textContent !== text) problem.textContent = text; // or a screen reader would repeat it
}

const message = (title, text) => [heading(title), panel(null, empty(text))];

function show(place, content) {
  const moved = shown && place.href !== shown.href;
  if (moved) getSelection().removeAllRanges();
  if (moved && (place.pathname !== shown.pathname || document.activeElement.closest("tr"))) main.replaceChildren();
  patch(main, h("main", {}, content));
  if (moved) {
    for (const form of document.forms) form.reset();
    if (!main.contains(document.activeElement)) main.querySelector("h1").focus();
    scrollTo(0, 0);
  }
  shown = place;
  problem.textContent = "";
  signOut.hidden = !hasToken();
  document.title = `${main.querySelector("h1").textContent} · sbridge queue`;
}

function markTab(name) {
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.hash === `#/${name}` ? "page" : null;
  }
}

function askForToken(status) {
  const refusal = status === 403 ? "That token is not an admin token." : "The service does not know that token.";
  const refused = hasToken() && h("p", { class: "error", role: "alert" }, refusal);
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(document.getElementById("token").value.trim());
    refresh();
  };
  forgetToken();
  show(new URL("http://view/sign-in"), h("form", { class: "panel sign-in", onsubmit },
    heading("Sign in"),
    h("p", { class: "muted" }, "Use a token from QUEUE_ADMIN_TOKENS. It is kept in this tab only."),
    h("input", { hidden: true, autocomplete: "username", value: "admin" }), // for password managers
    h("label", { for: "token" }, "Admin token"),
    h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" }),
    refused,
    h("button", { class: "primary" }, "Sign in")));
  document.getElementById("token").focus();
}

const followSwitches = () => (document.hidden || !live.checked ? clearTimeout(timer) : refresh());

live.onchange = followSwitches;
document.addEventListener("visibilitychange", followSwitches);
addEventListener("hashchange", refresh);
addEventListener("acted", refresh);
signOut.onclick = () => {
  forgetToken();
  location.reload();
};
refresh();
