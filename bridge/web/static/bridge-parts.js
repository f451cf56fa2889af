// The pieces that several of the bridge's views share.

import { h } from "./dom.js";
import { duration, number } from "./format.js";
import { address, code, link, withCode } from "./parts.js";

const SLOW_SECONDS = 4;

// The one route of a bridge with no routes file has no name.
export const routeName = ({ name, entity }) => name || entity;
export const messageLink = (id, ...content) => link(address("message", { search: id }), content.length ? content : code(id));
export const deadLetterAddress = (route, sequenceNumber, more) => address(`dead-letters/${sequenceNumber}`, { route, ...more });
export const bytes = (size) => (size < 10_000 ? `${number(size)} B` : `${number(Math.round(size / 1000))} kB`);
export const ago = (seconds) => (seconds < 1 ? "just now" : `${duration(Math.floor(seconds))} ago`);
export const isSlow = ({ reading_for }) => reading_for > SLOW_SECONDS;

// The queue's views are there only if the page knows the queue.
export const jobLinkIn = (views, id, ...content) =>
  views.some((view) => view.path === "jobs/*") && link(`#/jobs/${encodeURIComponent(id)}`, content);

// Something that the operator should know. `tone` is a class that gives it a colour.
export const callout = (tone, title, text) =>
  h("p", { class: `callout ${tone}` }, title && [h("strong", {}, title), " "], text && withCode(text));
