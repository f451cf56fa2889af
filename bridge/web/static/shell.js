// Shows the view that the address names, and keeps it fresh.
//
// A view is `{ path, tab, draw }`. It is shown at `#/PATH`, where `*` stands for an id, and the first view is also shown
// at `#/`. Its data comes from `page/PATH` with the address's query, and must hold `now`. `draw(data, query, views)`
// returns its elements. `tab` is its name in the navigation, if it has one. A view that can look up any id gives
// `lookUp(text)`, a link that other views offer when their own search finds nothing. The rows of a view that is `steady`
// never move under the pointer. Data that is `unfinished` is asked for again, even while auto-refresh is off.

import { hasToken, read } from "./api.js";
import { h, patch } from "./dom.js";
import { capital } from "./format.js";
import { buildFrame, live, main, markTab, sayIfStale, signOut } from "./frame.js";
import { empty, heading, link, panel, withCode } from "./parts.js";
import { guardingPointer, pointsInto } from "./pointer.js";
import { rememberedScroll } from "./scrolling.js";
import { returnFromIssuer, signIn } from "./sign-in.js";

const REFRESH_MS = 2000;
const UNFINISHED_MS = 1000;
const SLOW_MS = 3000;

let site, timer, latest = 0;
let shown = null; // the address of what is on the screen
let shownAt = null; // when its data came

// `links` are further entries of the navigation, by name. `tokenSetting` is named on the sign-in form.
export async function start({ name, views, links = {}, tokenSetting }) {
  site = { name, views, tokenSetting };
  buildFrame(name, views, links);
  await returnFromIssuer();
  live.onchange = followSwitches;
  document.addEventListener("visibilitychange", followSwitches);
  addEventListener("hashchange", refresh);
  addEventListener("acted", () => {
    getSelection().removeAllRanges();
    refresh();
  });
  refresh();
}

function followSwitches() {
  if (!document.hidden && live.checked) return refresh();
  clearTimeout(timer);
  if (!live.checked) sayIfStale("auto-refresh is off", shownAt);
}

function locate() {
  const place = new URL(`http://view/${location.hash.replace(/^#\/*/, "")}`);
  const path = place.pathname.slice(1) || site.views[0].path;
  const view = site.views.find((each) => each.path === path.replace(/\/[^/]+$/, "/*"));
  return { place, path, view };
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest, { place, path, view } = locate();
  markTab(path.split("/")[0]);
  if (!view) return show(place, message("Not found", "There is no such view."));
  timer = setTimeout(function slow() {
    sayIfStale("waiting for the service", shownAt);
  }, SLOW_MS);
  const outcome = await read(`page/${path}${place.search}`)
    .then((data) => {
      document.body.classList.toggle("viewer", Boolean(data.viewer));
      return { content: view.draw(data, Object.fromEntries(place.searchParams), site.views), unfinished: data.unfinished };
    })
    .catch((error) => ({ error }));
  if (turn !== latest) return;
  clearTimeout(timer);
  const { content, error, unfinished } = outcome;
  if (error?.asksForToken) return askToSignIn(error);
  const upToDate = error ? explain(place, error) : showUnlessInUse(place, content, view.steady);
  if (!document.hidden && (live.checked || !upToDate || unfinished)) timer = setTimeout(refresh, unfinished ? UNFINISHED_MS : REFRESH_MS);
}

// A view is updated whole or not at all, so that its parts always agree with each other.
function showUnlessInUse(place, content, steady) {
  const selection = getSelection(), fresh = h("div", {}, content);
  const rows = (view) => [...view.querySelectorAll("tbody tr")].map((row) => row.dataset.key).join();
  const use = !selection.isCollapsed && selection.containsNode(main, true) ? "text is selected"
    : steady && pointsInto(main.querySelector("tbody")) && rows(main) !== rows(fresh) && "the pointer is on the list";
  const held = place.href === shown?.href && use;
  if (held) sayIfStale(`updates wait while ${use}`, shownAt);
  else show(place, [...fresh.childNodes]);
  return !held;
}

function explain(place, error) {
  const final = { 403: "Not allowed", 404: "Not found", 422: "Bad address" }[error.status];
  const wayOut = place.search && [" ", link(`#${place.pathname}`, "Remove the filters")];
  if (final) return showUnlessInUse(place, message(final, [withCode(`${capital(error.message)}.`), wayOut]));
  if (place.href !== shown?.href) {
    show(place, message("Waiting for the service", "This view appears once it answers."));
    shown = shownAt = null;
  }
  sayIfStale(`${error.message}. Trying again`, shownAt, { failing: true });
  return false;
}

const message = (title, text) => [heading(title), panel(null, empty(text))];

function show(place, content) {
  const first = !main.hasChildNodes(), moved = !first && place.href !== shown?.href;
  const hadFocus = main.contains(document.activeElement);
  if (moved) getSelection().removeAllRanges();
  if (moved && (place.pathname !== shown?.pathname || document.activeElement.closest("tr"))) main.replaceChildren();
  guardingPointer(() => patch(main, h("main", {}, content)));
  if (moved) for (const form of main.querySelectorAll("form")) form.reset();
  if ((moved || hadFocus) && !main.contains(document.activeElement)) main.querySelector("h1").focus({ preventScroll: true });
  if (moved || first) scrollTo(0, rememberedScroll());
  [shown, shownAt] = [place, Date.now() / 1000];
  sayIfStale(!live.checked && "auto-refresh is off", shownAt);
  signOut.hidden = !hasToken();
  document.title = `${main.querySelector("h1").textContent} · ${site.name}`;
}

async function askToSignIn(refusal) {
  const turn = latest, form = await signIn(refusal, site.tokenSetting, refresh);
  if (turn !== latest) return;
  document.body.classList.remove("viewer");
  show(new URL("http://view/sign-in"), form);
  main.querySelector("button[type=button], #token").focus();
}
