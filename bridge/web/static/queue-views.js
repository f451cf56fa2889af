// The queue's views, in the form that `shell.js` describes.

import { batch, batches } from "./batches.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { keys, recurring, tenants } from "./listings.js";
import { overview } from "./overview.js";

export const QUEUE_VIEWS = [
  { path: "overview", tab: "Overview", draw: overview },
  { path: "jobs", tab: "Jobs", draw: jobs, steady: true },
  { path: "jobs/*", draw: job },
  { path: "tenants", tab: "Tenants", draw: tenants, steady: true },
  { path: "keys", tab: "Keys", draw: keys, steady: true },
  { path: "batches", tab: "Batches", draw: batches, steady: true },
  { path: "batches/*", draw: batch },
  { path: "recurring", tab: "Recurring", draw: recurring },
];
