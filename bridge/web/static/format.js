// Numbers, times and JSON as people read them.

const UNITS = [["d", 86_400], ["h", 3600], ["min", 60], ["s", 1]];
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"?|\{}|\[]|[{}[\],:]/g;
const MOST_INDENTS = 20; // without a limit, the spaces grow with the square of the depth

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const clock = (at, timeStyle = "short") => new Date(at * 1000).toLocaleTimeString([], { timeStyle });
export const date = (at) => new Date(at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });

// The time of day, with the date unless that is today's.
export function briefDate(at, now) {
  const day = (seconds) => new Date(seconds * 1000).toLocaleDateString([], { dateStyle: "medium" });
  return `${day(at) === day(now) ? "" : `${day(at)}, `}${clock(at, "medium")}`;
}

export function duration(seconds) {
  if (seconds < 0.001) return "0 s";
  if (seconds < 1) return `${Math.floor(seconds * 1000)} ms`;
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  const [unit, size] = UNITS[first], [smallerUnit, smallerSize] = UNITS[first + 1] ?? [];
  const rest = Math.floor((seconds % size) / smallerSize);
  return `${number(Math.floor(seconds / size))} ${unit}${rest ? ` ${rest} ${smallerUnit}` : ""}`;
}

export function relative(at, now) {
  if (Math.abs(at - now) < 1) return "now";
  return at > now ? `in ${duration(at - now)}` : `${duration(now - at)} ago`;
}

// Lays compact JSON out without parsing it, so no number is rounded and an excerpt works too.
export function indented(json) {
  let depth = 0;
  const line = (change) => "\n" + "  ".repeat(Math.min((depth += change), MOST_INDENTS));
  return json.replace(JSON_TOKEN, (token) => {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    if (token === ",") return token + line(0);
    return token === ":" ? ": " : token;
  });
}

// Any text. JSON is indented, and keeps every digit and escape.
export function laidOut(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  return indented(text.replace(/("(?:[^"\\]|\\.)*")|\s+/g, "$1"));
}

// The start of a JSON string, which may be cut anywhere, as its first line.
export const firstLine = (json) => JSON.parse(`${json.match(/^"(?:[^"\\]|\\[^u]|\\u.{4})*/)?.[0] ?? '"'}"`).split("\n")[0];
