// One dead letter, with its body and properties, and the editor of its body.

import { actOnDeadLetters } from "./bridge-actions.js";
import { bytes, callout, deadLetterAddress, messageLink } from "./bridge-parts.js";
import { h } from "./dom.js";
import { laidOut, number } from "./format.js";
import { latestOperations } from "./operations.js";
import { address, block, button, code, empty, facts, heading, link, moment, panel } from "./parts.js";

const SHOWN_AS_CAUSE = ["DeadLetterReason", "DeadLetterErrorDescription"];

export function deadLetter(data, query, views) {
  const { letter, route, gone, error } = data;
  const around = [
    h("div", { class: "links" }, link(address("dead-letters", { route }), route ? `All dead letters of ${route}` : "All dead letters")),
    error && callout("failed", "The dead letters cannot be read.", error),
    latestOperations(data, views),
  ];
  if (gone) forgetDrafts(route, data.number);
  if (!letter) {
    const text = gone ? "It is no longer in the dead-letter queue." : "Waiting for the bus…";
    return [heading("Dead letter"), around, panel(null, empty(text))];
  }
  const { sequence_number, enqueued_at, body } = letter, chosen = { route, sequence_number, enqueued_at };
  const idle = data.operations.every((each) => each.ended_at);
  const editable = Boolean(body) && !body.binary && !body.truncated, editing = editable && Boolean(query.edit), enabled = idle && !editing;
  return [
    heading(["Dead letter ", h("bdi", {}, letter.message_id ?? sequence_number)],
      button("Edit", () => (location.hash = deadLetterAddress(route, sequence_number, { edit: 1 })), { enabled: enabled && editable }),
      button("Replay…", () => actOnDeadLetters("replay", chosen), { enabled }),
      button("Purge…", () => actOnDeadLetters("purge", chosen), { enabled })),
    around,
    !editing && draftOf(chosen) !== null && callout("paused", "You have an edit that is not replayed.", "Press Edit to go on with it."),
    h("div", { class: "columns" },
      h("div", {},
        panel("Why it was dead-lettered", h("div", { class: "prose" },
          h("strong", { class: "error" }, letter.reason), letter.description && h("p", { class: "verbatim" }, letter.description))),
        body && panel("Body", editing ? editor(body, chosen, idle) : bodyOf(body))),
      h("div", {},
        panel("Details", details(letter, data)),
        body && properties("Application properties", letter.application_properties.filter(([name]) => !SHOWN_AS_CAUSE.includes(name))),
        body && properties("Message properties", letter.properties))),
  ];
}

function bodyOf({ text, binary, size, truncated }) {
  const limit = binary ? "It is not text, so it is shown as Base64. " : truncated && "Only its start is shown. ";
  return [
    size > 0 && block(binary ? text : laidOut(text), "Body"),
    h("p", { class: "note" }, `${bytes(size)}. `, limit && [limit, "To change it, use ", code("sbridge dlq replay --body FILE"), "."]),
  ];
}

// An edit is kept in the tab until it is discarded, so that leaving the view loses nothing.
const draftKey = ({ route, sequence_number, enqueued_at }) => `draft ${route} ${sequence_number} ${enqueued_at}`;
const draftOf = (chosen) => sessionStorage.getItem(draftKey(chosen));

function forgetDrafts(route, sequence_number) {
  const start = draftKey({ route, sequence_number, enqueued_at: "" });
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(start)) sessionStorage.removeItem(key);
}

function editor({ text }, chosen, enabled) {
  const oninput = ({ target }) => sessionStorage.setItem(draftKey(chosen), target.value);
  const discard = () => {
    sessionStorage.removeItem(draftKey(chosen));
    location.hash = deadLetterAddress(chosen.route, chosen.sequence_number);
  };
  const replay = () => actOnDeadLetters("replay", { ...chosen, body: document.getElementById("body").value });
  const exact = new Text(draftOf(chosen) ?? laidOut(text)); // in a string, `h` would escape the control characters
  return h("div", { class: "prose" },
    h("textarea", { id: "body", "aria-label": "New body", rows: 16, spellcheck: "false", oninput }, exact),
    h("p", { class: "muted" }, "The original is saved first. The message keeps its ids and properties."),
    h("div", { class: "actions" },
      button("Replay with this body…", replay, { enabled, class: "primary" }),
      button("Discard changes", discard)));
}

const details = (letter, { route, now }) =>
  facts({
    "Type": letter.type && h("bdi", {}, letter.type),
    "Correlation": code(letter.correlation_id),
    "Sent": moment(letter.enqueued_at, now),
    "Deliveries": number(letter.delivery_count),
    "Sequence": code(letter.sequence_number),
    "See also": h("div", { class: "links" },
      messageLink(letter.message_id ?? letter.correlation_id, "Its story"),
      letter.group && link(address("dead-letters", { route, group: letter.group }), "Its group")),
  });

const properties = (title, pairs) =>
  panel(title, pairs.length
    ? h("dl", { class: "properties" }, pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, code(value)))))
    : h("p", { class: "note" }, "None."));
