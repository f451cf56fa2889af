// Signing in: at the issuer, or with a fixed token.

import { forgetToken, hasToken, keepToken, post, read } from "./api.js";
import { h } from "./dom.js";
import { capital } from "./format.js";
import { heading } from "./parts.js";

const UNDER_WAY = "sbridge-sign-in";
const redirect_uri = location.origin + location.pathname;

let problem = null; // of the latest try at the issuer

async function goToIssuer() {
  try {
    const { url, state, verifier } = await post("page/sign-in/begin", "url", { redirect_uri });
    sessionStorage.setItem(UNDER_WAY, JSON.stringify({ state, verifier, hash: location.hash }));
    location.assign(url);
  } catch (error) {
    problem = error.message;
    dispatchEvent(new Event("acted"));
  }
}

// Takes the issuer's answer out of the address, and keeps the token that it leads to.
export async function returnFromIssuer() {
  const answer = new URLSearchParams(location.search), begun = JSON.parse(sessionStorage.getItem(UNDER_WAY));
  if (!answer.has("code") && !answer.has("error")) return;
  sessionStorage.removeItem(UNDER_WAY);
  history.replaceState(null, "", redirect_uri + (begun?.hash ?? ""));
  try {
    if (!begun || (answer.has("code") && answer.get("state") !== begun.state)) throw new Error("that sign-in was not begun in this tab");
    if (answer.has("error")) throw new Error(`the issuer answered ${answer.get("error")}`);
    keepToken((await post("page/sign-in/finish", "token", { redirect_uri, code: answer.get("code"), verifier: begun.verifier })).token);
  } catch (error) {
    problem = error.message;
  }
}

function refusalOf({ status, message }, { issuer }) {
  if (!issuer) return status === 403 ? "That token is not an admin's or a viewer's." : "The service does not know that token.";
  return status === 403 ? "You have no role here. Ask for the role viewer or admin." : `Sign in again: ${message}.`;
}

// `refusal` is the service's. The token that it refused is forgotten.
export async function signIn(refusal, tokenSetting, onToken) {
  const ways = await read("page/sign-in").catch(() => ({ tokens: true }));
  const words = problem ? `${capital(problem)}.` : hasToken() && refusalOf(refusal, ways);
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(document.getElementById("token").value.trim());
    event.target.reset(); // or the next token would be added to the dots of one that was refused
    onToken();
  };
  forgetToken();
  problem = null;
  return h("form", { class: "panel sign-in", onsubmit },
    heading("Sign in"),
    ways.issuer && h("button", { type: "button", class: "primary", onclick: goToIssuer }, "Sign in with your account"),
    ways.tokens && [
      h("p", { class: "muted" }, `Use a token from ${tokenSetting}. It is kept in this tab only.`),
      h("input", { hidden: true, autocomplete: "username", value: "admin" }), // for password managers
      h("label", { for: "token" }, "Token"),
      h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" }),
    ],
    words && h("p", { class: "error", role: "alert" }, words),
    ways.tokens && h("button", { class: !ways.issuer && "primary" }, "Sign in"));
}
