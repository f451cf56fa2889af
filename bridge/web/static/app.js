// The queue's own page.

import { AUDIT_VIEW } from "./audit.js";
import { QUEUE_VIEWS } from "./queue-views.js";
import { start } from "./shell.js";

start({ name: "sbridge queue", tokenSetting: "QUEUE_ADMIN_TOKENS", views: [...QUEUE_VIEWS, AUDIT_VIEW], links: { API: "docs" } });
