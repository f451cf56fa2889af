-- Numbering jobs, offering them to workers, and starting them.

-- name: new_seqs
-- Its last column spares a round trip where no job has a tenant.
SELECT date_part('epoch', clock_timestamp()), array_agg(nextval('queue_job_seq')), EXISTS (TABLE queue_with_tenants)
FROM generate_series(1, CAST(:count AS integer))

-- name: first_blocked
-- A blocked job changes only under the lock of its concurrency key, which the caller holds.
SELECT seq, id, job.kind, job.queue, job.priority, max_attempts, retry_delay, created_at, run_at,
    batch_id, policies, tenant, max_retry_delay, job.slot, job.rate_key, job_order, declaration, size, status, due_at, turn,
    turn_of, expires_at, attempt, failures, lapses, suspicion, worker, started_at, NULL, reason, error, error_type, collected, NULL,
    sheddable, parked, coalesce_key, awaited, waits_for
FROM unnest(CAST(:slots AS text[])) AS wanted, LATERAL (
    SELECT * FROM queue_pending WHERE slot = wanted AND status = 'blocked' ORDER BY blocked_priority, turn, seq LIMIT :room
) AS job, LATERAL (
    SELECT id, max_attempts, retry_delay, max_retry_delay, created_at, batch_id, policies, tenant, job_order, declaration
    FROM queue_requests WHERE seq = job.seq OFFSET 0) AS request

-- name: claim_candidates
-- It merges the first jobs of each wanted lane with the jobs in `also`, and locks the first `limit` of them.
-- A last row of nulls says that other claims hold too many of the first `reach`.
WITH bands AS (
    SELECT queue, kind, suspect, band,
        greatest(min(ARRAY[priority, turn, seq - 1]), CAST(ARRAY[:priority, :turn, :seq] AS bigint[])) AS after
    FROM (
        SELECT * FROM queue_lanes WHERE :any_queue AND queue <> 'sbridge.messages'
        UNION ALL SELECT * FROM queue_lanes WHERE queue = ANY(:queues)
    ) AS lane
    WHERE (:any_kind OR kind = ANY(:kinds)) AND (:suspects OR NOT suspect)
    AND queue NOT IN (SELECT queue FROM queue_paused)
    GROUP BY queue, kind, suspect, band
), lanes AS (
    SELECT queue, kind, suspect, array_agg(after || CAST(band AS bigint) ORDER BY band) AS starts
    FROM bands GROUP BY queue, kind, suspect
), found AS (
    SELECT job.* FROM lanes, LATERAL (
        -- A band is read only if those before it have too few jobs.
        SELECT job.* FROM generate_subscripts(starts, 1) AS n, LATERAL (
            SELECT priority, turn, seq FROM queue_pending WHERE status = 'ready' AND NOT parked
            AND queue = lanes.queue AND kind = lanes.kind AND suspect = lanes.suspect
            AND (priority, turn, seq) > (starts[n][1], starts[n][2], starts[n][3]) AND priority <= starts[n][4]
            ORDER BY priority, turn, seq LIMIT :reach) AS job
        LIMIT :reach) AS job
    UNION ALL
    SELECT priority, offer.turn, offer.seq
    FROM unnest(CAST(:also AS bigint[]), CAST(:turns AS bigint[])) AS offer (seq, turn), LATERAL (
        SELECT * FROM queue_pending WHERE seq = offer.seq OFFSET 0) AS job
    WHERE NOT parked AND (:any_queue AND queue <> 'sbridge.messages' OR queue = ANY(:queues))
    AND (:any_kind OR kind = ANY(:kinds))
    AND (:suspects OR NOT suspect) AND queue NOT IN (SELECT queue FROM queue_paused)
    AND (priority, offer.turn, offer.seq) > (:priority, :turn, :seq)
), near AS (
    SELECT DISTINCT ON (priority, turn, seq) * FROM found ORDER BY priority, turn, seq LIMIT :reach
), locked AS (
    SELECT near.*, job.* FROM (SELECT * FROM near ORDER BY priority, turn, seq) AS near, LATERAL (
        SELECT rate_key, size, suspect, queue, kind, order_key, expires_at FROM queue_pending
        WHERE seq = near.seq AND NOT parked FOR UPDATE SKIP LOCKED) AS job
    ORDER BY priority, turn, seq LIMIT :limit)
TABLE locked
UNION ALL
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
WHERE (SELECT count(*) FROM locked) < :limit AND (SELECT count(*) FROM near) = :reach
ORDER BY 1, 2, 3

-- name: start_jobs
WITH taken AS (DELETE FROM queue_pending WHERE seq = ANY(:seqs) RETURNING *),
job AS (
    INSERT INTO queue_running (seq, run_at, started_at, size, attempt, failures, lapses, suspicion, collected, worker,
        reason, error, error_type, due_at, expires_at, turn, awaited)
    SELECT seq, run_at, :now, size, attempt + 1, failures, lapses, suspicion, collected, :worker,
        reason, error, error_type, :until, expires_at, turn, awaited
    FROM taken RETURNING *)
SELECT id, kind, queue, 'running', attempt, args, collected,
    CASE WHEN collected > 1 THEN (
        SELECT string_agg(later_calls, '' ORDER BY collected) FROM queue_calls WHERE seq = job.seq) END,
    NULL, error, error_type, reason, batch_id, callback_of, correlation_id, priority, max_attempts, timeout, slot,
    rate_key, suspicion, created_at, run_at, started_at, NULL, traceparent, tracestate,
    CASE WHEN policies IS NOT NULL THEN (SELECT traceparents FROM queue_trace_links WHERE seq = job.seq) END,
    NULL, NULL, NULL, tenant, parent_id, NULL
FROM job, LATERAL (SELECT * FROM queue_requests WHERE seq = job.seq OFFSET 0) AS request
ORDER BY job.seq

-- name: succeed_jobs
-- It takes the locks that `lock_jobs` takes, in the same order. `seqs` is sorted.
-- It also reads the time of the next offer, which spares the claim that follows a round trip.
WITH report AS MATERIALIZED (
    SELECT sent.seq, sent.attempt, sent.result, request.queue, request.kind, request.slot, request.batch_id
    FROM unnest(CAST(:seqs AS bigint[]), CAST(:ids AS text[]), CAST(:attempts AS integer[]), CAST(:results AS text[]))
        AS sent (seq, id, attempt, result),
    LATERAL (SELECT * FROM queue_requests WHERE seq = sent.seq OFFSET 0) AS request
    WHERE request.id = sent.id
), locked AS (
    SELECT count(pg_advisory_xact_lock(5967374, stripe)), date_part('epoch', clock_timestamp()) AS at FROM (
        SELECT DISTINCT hashtext(name) & 2047 AS stripe
        FROM (SELECT slot FROM report UNION ALL SELECT batch_id FROM report) AS names (name)
        WHERE name IS NOT NULL ORDER BY 1) AS stripes
), job AS (
    SELECT running.*, queue, kind, slot, batch_id, result FROM report, LATERAL (
        SELECT * FROM queue_running WHERE seq = report.seq AND attempt = report.attempt AND cancelled_at IS NULL
        AND awaited IS NULL FOR UPDATE) AS running
    WHERE (SELECT at FROM locked) > 0
), gone AS (
    DELETE FROM queue_running WHERE seq = ANY(ARRAY(SELECT seq FROM job))
), ended AS (
    INSERT INTO queue_ended (seq, run_at, started_at, size, attempt, failures, lapses, suspicion, collected, worker,
        status, queue, kind, ended_at, result)
    SELECT seq, run_at, started_at, size + coalesce(length(result), 0), attempt, failures, lapses, suspicion, collected,
        worker, 'succeeded', queue, kind, coalesce(:now, (SELECT at FROM locked)), result
    FROM job)
SELECT (SELECT at FROM locked),
    (SELECT min(offer_at) FROM queue_rates WHERE offer_at IS NOT NULL),
    queue, kind, slot, batch_id, started_at, count(*)
FROM job GROUP BY queue, kind, slot, batch_id, started_at

-- name: lower_lanes
-- The row is locked even if it is low enough, so `trim_lanes` cannot raise it past jobs that it does not see yet.
INSERT INTO queue_lanes AS lane VALUES :rows
ON CONFLICT (queue, kind, suspect, shard, band)
DO UPDATE SET priority = excluded.priority, turn = excluded.turn, seq = excluded.seq
WHERE (excluded.priority, excluded.turn, excluded.seq) < (lane.priority, lane.turn, lane.seq)

-- name: trim_lanes
-- Raises each band's start to its first job, or deletes its row if it has none.
WITH first AS (
    SELECT queue, kind, suspect, shard, band, job.*
    FROM json_populate_recordset(NULL::queue_lanes, :rows) AS lane LEFT JOIN LATERAL (
        SELECT priority, turn, seq FROM queue_pending WHERE status = 'ready' AND NOT parked
        AND queue = lane.queue AND kind = lane.kind AND suspect = lane.suspect
        AND (priority, turn, seq) >= (lane.priority, lane.turn, lane.seq) AND priority <= lane.band
        ORDER BY priority, turn, seq LIMIT 1) AS job ON true
), emptied AS (
    DELETE FROM queue_lanes WHERE ctid = ANY(ARRAY(
        SELECT (SELECT ctid FROM queue_lanes
            WHERE (queue, kind, suspect, shard, band)
                = (first.queue, first.kind, first.suspect, first.shard, first.band))
        FROM first WHERE seq IS NULL)))
INSERT INTO queue_lanes AS lane SELECT * FROM first WHERE seq IS NOT NULL
ON CONFLICT (queue, kind, suspect, shard, band)
DO UPDATE SET priority = excluded.priority, turn = excluded.turn, seq = excluded.seq
WHERE (excluded.turn, excluded.seq) <> (lane.turn, lane.seq)

-- name: jobs_to_offer
-- Each lane gets an offer of its own, since one that is paused or has no worker must not hold up the rest.
WITH RECURSIVE lanes AS (
    SELECT job.* FROM unnest(CAST(:keys AS text[])) AS wanted, LATERAL (
        SELECT rate_key, queue, kind, suspect FROM queue_pending WHERE status = 'ready' AND rate_key = wanted
        ORDER BY queue, kind, suspect LIMIT 1) AS job
    UNION ALL
    SELECT job.* FROM lanes, LATERAL (
        SELECT rate_key, queue, kind, suspect FROM queue_pending WHERE status = 'ready' AND rate_key = lanes.rate_key
        AND (queue, kind, suspect) > (lanes.queue, lanes.kind, lanes.suspect)
        ORDER BY queue, kind, suspect LIMIT 1) AS job)
SELECT job.* FROM lanes, LATERAL (
    SELECT seq, rate_key, parked FROM queue_pending WHERE status = 'ready' AND rate_key = lanes.rate_key
    AND queue = lanes.queue AND kind = lanes.kind AND suspect = lanes.suspect
    ORDER BY priority, turn, seq LIMIT :room) AS job

-- name: woken_jobs
SELECT wait.seq FROM queue_wakes wake, LATERAL (
    SELECT seq FROM queue_waits WHERE cause = wake.cause AND since <= wake.since ORDER BY since LIMIT :limit) AS wait
LIMIT :limit
