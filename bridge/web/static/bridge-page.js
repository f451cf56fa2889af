// The page of `sbridge web` for a bridge with no queue.

import { AUDIT_VIEW } from "./audit.js";
import { BRIDGE_SITE } from "./bridge-views.js";
import { start } from "./shell.js";

start({ ...BRIDGE_SITE, views: [...BRIDGE_SITE.views, AUDIT_VIEW] });
