// Calls to the service. The token lives in this tab's storage and travels only in a header.

const TOKEN = "sbridge-token";
const READ_SECONDS = 10;
const ACTION_SECONDS = 15;
const FILE_SECONDS = 600;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

// `status` is given only if the service itself answered. Only its refusal proves that the call had no effect.
class Failure extends Error {
  constructor(detail, status, asksForToken = false) {
    super(detail);
    this.asksForToken = asksForToken;
    this.status = status;
    this.uncertain = !status || status >= 500;
  }
}

async function send(path, seconds, options) {
  const bytes = new TextEncoder().encode(sessionStorage.getItem(TOKEN) ?? "");
  const headers = hasToken() ? { Authorization: `Bearer ${String.fromCharCode(...bytes)}` } : {};
  if (options.body) headers["Content-Type"] = "application/json";
  const patience = new AbortController();
  const timer = setTimeout(function giveUp() {
    patience.abort();
  }, seconds * 1000);
  try {
    const response = await fetch(path, { headers, signal: patience.signal, ...options });
    return { response, content: await response.blob() };
  } catch {
    throw new Failure(patience.signal.aborted ? `no answer came within ${seconds} s` : "the service cannot be reached");
  } finally {
    clearTimeout(timer);
  }
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

// `field` is one that the service's answer always has. A proxy's answer lacks it, whatever its status.
async function call(path, field, seconds, options = {}) {
  const { response, content } = await send(path, seconds, options), text = await content.text(), data = parsed(text);
  if (response.ok && data?.[field] !== undefined) return { data, text };
  throw refusal(response, data);
}

function refusal({ ok, status, headers }, data) {
  if (!ok && typeof data?.detail === "string") return new Failure(data.detail, status, headers.has("WWW-Authenticate"));
  return new Failure(`something other than the service answered, with HTTP ${status}`);
}

// `type` is the media type that the service gives the file.
export async function readFile(path, type) {
  const { response, content } = await send(path, FILE_SECONDS, {});
  if (response.ok && content.type === type) return content;
  throw refusal(response, parsed(await content.text()));
}

export const read = async (path) => (await call(path, "now", READ_SECONDS)).data;
export const readText = async (path, field) => (await call(path, field, ACTION_SECONDS)).text;
export const post = async (path, field, body) =>
  (await call(path, field, ACTION_SECONDS, { method: "POST", body: body && JSON.stringify(body) })).data;
