// The bridge's views, in the form that `shell.js` describes.

import { messageLink } from "./bridge-parts.js";
import { deadLetter } from "./dead-letter.js";
import { deadLetters } from "./dead-letters.js";
import { message } from "./message.js";
import { routes } from "./routes.js";

export const BRIDGE_SITE = {
  name: "sbridge",
  tokenSetting: "BRIDGE_ADMIN_TOKENS or, if that is not set, from QUEUE_ADMIN_TOKENS",
  views: [
    { path: "routes", tab: "Routes", draw: routes },
    { path: "dead-letters", tab: "Dead letters", draw: deadLetters },
    { path: "dead-letters/*", draw: deadLetter },
    { path: "message", tab: "Find a message", draw: message, lookUp: (text) => messageLink(text, "the search for messages") },
  ],
};
