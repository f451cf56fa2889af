// The page of `sbridge web` for both halves.

import { AUDIT_VIEW } from "./audit.js";
import { BRIDGE_SITE } from "./bridge-views.js";
import { QUEUE_VIEWS } from "./queue-views.js";
import { start } from "./shell.js";

const [overview, ...others] = QUEUE_VIEWS;

start({ ...BRIDGE_SITE, views: [...BRIDGE_SITE.views, { ...overview, tab: "Queue" }, ...others, AUDIT_VIEW], links: { API: "docs" } });
