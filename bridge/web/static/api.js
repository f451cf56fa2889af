// Calls to the service. The token lives in this tab's storage and travels only in a header.

const TOKEN = "sbridge-token";
const READ_PATIENCE_MS = 10_000;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

// `status` is 0 if no answer came.
export class Failure extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export async function call(path, options) {
  const bytes = new TextEncoder().encode(sessionStorage.getItem(TOKEN) ?? "");
  const headers = hasToken() ? { Authorization: `Bearer ${String.fromCharCode(...bytes)}` } : {};
  let response, body;
  try {
    response = await fetch(path, { headers, ...options });
    body = await response.text();
  } catch {
    throw new Failure(0, "the service cannot be reached");
  }
  if (response.ok) return body;
  const ours = response.headers.get("Content-Type") === "application/json"; // and not a proxy's
  const detail = ours && JSON.parse(body).detail;
  throw new Failure(response.status, detail || `the answer was HTTP ${response.status}`);
}

export const read = (path) => call(path, { signal: AbortSignal.timeout(READ_PATIENCE_MS) }).then(JSON.parse);
export const post = (path) => call(path, { method: "POST" });
