-- Finding the turns of jobs; see `turns.py`. A query of `wanted` gives a row for each key in that JSON array.

-- name: queues_with_tenants
SELECT queue FROM queue_with_tenants WHERE queue = ANY(:queues)

-- name: add_queue_with_tenants
INSERT INTO queue_with_tenants (queue) VALUES (:queue) ON CONFLICT DO NOTHING

-- name: list_last_jobs_by_tenant
-- Of the jobs that came before a queue's first tenant, only the last ones need to be found by their tenant.
UPDATE queue_pending SET turn_of = '' WHERE turn_of IS NULL AND seq = ANY(ARRAY(
    SELECT (
        SELECT seq FROM queue_pending WHERE status = 'ready' AND NOT parked AND queue = :queue AND kind = lane.kind
        AND suspect = false AND priority = lane.priority ORDER BY turn DESC LIMIT 1 FOR UPDATE SKIP LOCKED)
    FROM (SELECT DISTINCT kind, priority FROM queue_pending WHERE status = 'ready' AND NOT parked AND queue = :queue) AS lane))

-- name: raise_rounds
INSERT INTO queue_rounds AS stored VALUES :rows
ON CONFLICT (queue, priority, kind, shard) DO UPDATE SET turn = excluded.turn WHERE excluded.turn > stored.turn

-- name: rounds_and_fronts
-- By kind, the highest turn that has started and the first that is offered. It gives none for an empty queue.
WITH reached AS (
    SELECT kind, max(turn) AS turn FROM queue_rounds WHERE queue = :queue AND priority = :priority GROUP BY kind
), ready AS (
    SELECT kind FROM queue_counts WHERE status = 'ready' AND queue = :queue GROUP BY kind HAVING sum(count) > 0)
SELECT kind, turn, NULL FROM reached WHERE EXISTS (SELECT 1 FROM ready)
UNION ALL
SELECT kind, NULL, (
    SELECT turn FROM queue_pending WHERE status = 'ready' AND NOT parked AND queue = :queue AND kind = ready.kind
    AND suspect = false AND priority = :priority AND turn >= coalesce((SELECT turn FROM reached WHERE kind = ready.kind), 0)
    ORDER BY turn LIMIT 1)
FROM ready

-- name: first_turn_of_rate_key
SELECT (
    SELECT turn FROM queue_pending WHERE status = 'ready' AND rate_key = value ->> 0 AND queue = value ->> 1
    AND kind = value ->> 2 AND suspect = false AND priority = CAST(value ->> 3 AS integer) ORDER BY turn LIMIT 1)
FROM json_array_elements(CAST(:wanted AS json))

-- name: last_ready_turn
-- `since` keeps it off the rows of jobs that have started.
SELECT (
    SELECT turn FROM queue_pending WHERE status = 'ready' AND queue = value ->> 0
    AND priority = CAST(value ->> 1 AS integer) AND turn_of = value ->> 2 AND kind = value ->> 3
    AND parked = (CAST(value ->> 4 AS integer) = 1) AND turn > :since ORDER BY turn DESC LIMIT 1)
FROM json_array_elements(CAST(:wanted AS json))

-- name: first_blocked_turn
SELECT (
    SELECT turn FROM queue_pending WHERE status = 'blocked' AND slot = value ->> 0
    AND blocked_priority = CAST(value ->> 1 AS integer) ORDER BY turn LIMIT 1)
FROM json_array_elements(CAST(:wanted AS json))

-- name: last_blocked_turn
SELECT (
    SELECT turn FROM queue_pending WHERE status = 'blocked' AND slot = value ->> 0
    AND blocked_priority = CAST(value ->> 1 AS integer) AND turn_of = value ->> 2 ORDER BY turn DESC LIMIT 1)
FROM json_array_elements(CAST(:wanted AS json))

-- name: prune_rounds
DELETE FROM queue_rounds WHERE (queue, priority, kind, shard) IN (
    SELECT queue, priority, kind, shard FROM queue_rounds stored WHERE NOT EXISTS (
        SELECT 1 FROM queue_pending WHERE status = 'ready' AND NOT parked AND queue = stored.queue AND kind = stored.kind
        AND suspect = false AND priority = stored.priority AND turn >= stored.turn OFFSET 0)
    LIMIT :limit FOR UPDATE SKIP LOCKED)
RETURNING queue
