-- Loading and storing every record but a job.

-- name: load_slots
SELECT id, "group", "key", "limit", held, blocked, scheduled FROM queue_slots WHERE id = ANY(:ids)

-- name: save_slots
INSERT INTO queue_slots VALUES :rows
ON CONFLICT (id) DO UPDATE SET "limit" = excluded."limit", held = excluded.held, blocked = excluded.blocked,
    scheduled = excluded.scheduled, contended = excluded.contended

-- name: load_rates
SELECT id, "group", "key", "limit", per, starts, offer_at, expires_at FROM queue_rates WHERE id = ANY(:ids)

-- name: save_rates
INSERT INTO queue_rates VALUES :rows
ON CONFLICT (id) DO UPDATE SET "limit" = excluded."limit", per = excluded.per, starts = excluded.starts,
    offer_at = excluded.offer_at, expires_at = excluded.expires_at

-- name: rates_due_an_offer
SELECT id FROM queue_rates WHERE offer_at <= :now ORDER BY offer_at LIMIT :limit

-- name: next_offer_time
SELECT min(offer_at) FROM queue_rates WHERE offer_at IS NOT NULL

-- name: load_batches
SELECT id, status, created_at, active_at, pending, completed, failed, ended_at, reason FROM queue_batches
WHERE id = ANY(:ids)

-- name: save_batches
INSERT INTO queue_batches VALUES :rows
ON CONFLICT (id) DO UPDATE SET status = excluded.status, active_at = excluded.active_at,
    pending = excluded.pending, completed = excluded.completed, failed = excluded.failed,
    ended_at = excluded.ended_at, reason = excluded.reason

-- name: insert_batch_details
INSERT INTO queue_batch_details (id, metadata, callbacks) VALUES (:id, :metadata, :callbacks)

-- name: batch_details
SELECT id, metadata, callbacks FROM queue_batch_details WHERE id = ANY(:ids)

-- name: idle_batches
SELECT id FROM queue_batches WHERE status = 'open' AND pending = 0 AND active_at <= :since LIMIT :limit

-- name: load_receipts
SELECT id, fingerprint, subject, expires_at, outcome, status, exact_fingerprint, first_parent FROM queue_receipts
WHERE id = ANY(:ids)

-- name: save_receipts
INSERT INTO queue_receipts VALUES :rows ON CONFLICT DO NOTHING

-- name: count_receipts
SELECT count(*) FROM queue_receipts WHERE id = ANY(:ids)

-- name: load_started_orders
SELECT id, job_order, expires_at FROM queue_started_orders WHERE id = ANY(:ids)

-- name: save_started_orders
INSERT INTO queue_started_orders AS stored VALUES :rows
ON CONFLICT (id) DO UPDATE SET job_order = excluded.job_order, expires_at = excluded.expires_at
WHERE stored.job_order <= excluded.job_order

-- name: load_declarations
SELECT id, declaration, applied FROM queue_declarations WHERE id = ANY(:ids)

-- name: save_declarations
INSERT INTO queue_declarations VALUES :rows
ON CONFLICT (id) DO UPDATE SET declaration = excluded.declaration, applied = excluded.applied

-- name: load_recurring
SELECT id, cron, timezone, next_at FROM queue_recurring WHERE id = ANY(:ids)

-- name: save_recurring
INSERT INTO queue_recurring VALUES :rows
ON CONFLICT (id) DO UPDATE SET cron = excluded.cron, timezone = excluded.timezone, next_at = excluded.next_at

-- name: save_workers
INSERT INTO queue_workers AS stored VALUES :rows
ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, takes = coalesce(excluded.takes, stored.takes),
    left_at = coalesce(excluded.left_at, stored.left_at)

-- name: pause_queue
INSERT INTO queue_paused (queue) VALUES (:queue) ON CONFLICT DO NOTHING

-- name: resume_queue
DELETE FROM queue_paused WHERE queue = :queue

-- name: paused_queues
SELECT queue FROM queue_paused ORDER BY queue

-- name: ready_kinds
SELECT kind FROM queue_counts WHERE status = 'ready' AND queue = :queue

-- name: offering_queues
SELECT DISTINCT queue FROM queue_lanes

-- name: add_to_counts
INSERT INTO queue_counts AS stored VALUES :rows
ON CONFLICT (status, queue, kind, shard) DO UPDATE SET count = stored.count + excluded.count

-- name: add_to_outcomes
INSERT INTO queue_outcomes AS stored VALUES :rows
ON CONFLICT (minute, kind, outcome, shard) DO UPDATE SET count = stored.count + excluded.count
