-- Numbering jobs, offering them to workers, and starting them. CROSS JOIN fixes the order in which SQLite reads the tables.

-- name: advance_seq
INSERT INTO queue_last_seq (id, seq) VALUES (1, (SELECT coalesce(max(seq), 0) FROM queue_requests) + :count)
ON CONFLICT (id) DO UPDATE SET seq = max(seq + :count, excluded.seq)
RETURNING seq

-- name: first_blocked
SELECT seq, request.id, request.kind, request.queue, request.priority, max_attempts, retry_delay, created_at, run_at,
    batch_id, policies, request.tenant, max_retry_delay, request.slot, request.rate_key, job_order, declaration, size, status,
    due_at, turn, turn_of, expires_at, attempt, failures, lapses, suspicion, worker, started_at, NULL, reason, error, error_type,
    collected, NULL, sheddable, parked, coalesce_key, awaited, waits_for
FROM json_each(:slots) AS wanted CROSS JOIN queue_pending job CROSS JOIN queue_requests request USING (seq)
WHERE job.seq IN (
    SELECT seq FROM queue_pending WHERE slot = wanted.value AND status = 'blocked'
    ORDER BY blocked_priority, turn, seq LIMIT :room)

-- name: claim_candidates
-- It merges the first jobs of each wanted lane with the jobs in `also`.
WITH wanted AS (
    SELECT queue, kind, suspect FROM queue_lanes WHERE :any_queue AND queue <> 'sbridge.messages'
    UNION ALL
    SELECT queue, kind, suspect FROM queue_lanes WHERE queue = ANY(:queues)
), offers AS (
    SELECT value AS seq, json_extract(:turns, '$[' || key || ']') AS turn FROM json_each(:also))
SELECT job.priority, job.turn, job.seq, rate_key, size, job.suspect, job.queue, job.kind, order_key, expires_at
FROM wanted lane CROSS JOIN queue_pending job
WHERE (:any_kind OR lane.kind = ANY(:kinds)) AND (:suspects OR NOT lane.suspect)
AND lane.queue NOT IN (SELECT queue FROM queue_paused) AND job.seq IN (
    SELECT seq FROM queue_pending WHERE status = 'ready' AND NOT parked
    AND queue = lane.queue AND kind = lane.kind AND suspect = lane.suspect
    AND (priority, turn, seq) > (:priority, :turn, :seq) ORDER BY priority, turn, seq LIMIT :limit)
UNION
SELECT priority, offers.turn, seq, rate_key, size, suspect, queue, kind, order_key, expires_at
FROM offers CROSS JOIN queue_pending USING (seq)
WHERE NOT parked AND (:any_queue AND queue <> 'sbridge.messages' OR queue = ANY(:queues))
AND (:any_kind OR kind = ANY(:kinds)) AND (:suspects OR NOT suspect)
AND queue NOT IN (SELECT queue FROM queue_paused) AND (priority, offers.turn, seq) > (:priority, :turn, :seq)
ORDER BY 1, 2, 3 LIMIT :limit

-- name: start_jobs
INSERT INTO queue_running (seq, run_at, started_at, size, attempt, failures, lapses, suspicion, collected, worker,
    reason, error, error_type, due_at, expires_at, turn, awaited)
SELECT seq, run_at, :now, size, attempt + 1, failures, lapses, suspicion, collected, :worker,
    reason, error, error_type, :until, expires_at, turn, awaited
FROM queue_pending WHERE seq = ANY(:seqs);
DELETE FROM queue_pending WHERE seq = ANY(:seqs);
SELECT id, kind, queue, status, attempt, args, collected, later_calls, result, error, error_type,
    reason, batch_id, callback_of, correlation_id, priority, max_attempts, timeout, slot, rate_key, suspicion,
    created_at, run_at, started_at, ended_at, traceparent, tracestate, trace_links, NULL, NULL, NULL, tenant,
    parent_id, NULL
FROM queue_jobs WHERE seq = ANY(:seqs) ORDER BY seq

-- name: succeed_jobs
INSERT INTO queue_ended (seq, run_at, started_at, size, attempt, failures, lapses, suspicion, collected, worker,
    status, queue, kind, ended_at, result)
SELECT seq, run_at, started_at, size + coalesce(length(:result), 0), attempt, failures, lapses, suspicion, collected,
    worker, 'succeeded', queue, kind, :now, :result
FROM queue_running CROSS JOIN queue_requests USING (seq)
WHERE queue_running.seq = :seq AND id = :id AND attempt = :attempt AND cancelled_at IS NULL AND awaited IS NULL

-- name: leave_running
DELETE FROM queue_running WHERE seq = ANY(:seqs)
AND EXISTS (SELECT 1 FROM queue_ended WHERE seq = queue_running.seq)
RETURNING seq

-- name: count_succeeded
SELECT request.queue, request.kind, slot, batch_id, started_at, count(*)
FROM json_each(:seqs) CROSS JOIN queue_requests request ON request.seq = value
CROSS JOIN queue_ended ended ON ended.seq = value GROUP BY 1, 2, 3, 4, 5

-- name: lower_lanes
-- SQLite leaves no dead rows to skip, so a lane needs one row, and claims do not read where it starts.
INSERT INTO queue_lanes (queue, kind, suspect, shard, band, priority, turn, seq)
VALUES (:queue, :kind, :suspect, :shard, 0, :priority, :turn, :seq) ON CONFLICT DO NOTHING

-- name: trim_lanes
DELETE FROM queue_lanes AS lane WHERE queue = :queue AND kind = :kind AND suspect = :suspect AND NOT EXISTS (
    SELECT 1 FROM queue_pending INDEXED BY queue_pending_offered WHERE status = 'ready' AND NOT parked
    AND queue = lane.queue AND kind = lane.kind AND suspect = lane.suspect)

-- name: jobs_to_offer
-- Each lane gets an offer of its own, since one that is paused or has no worker must not hold up the rest.
-- It skips from lane to lane in two seeks. Given `(queue, kind) > (...)`, SQLite would walk the equal rows.
WITH RECURSIVE lanes AS (
    SELECT job.rate_key, job.queue, job.kind FROM json_each(:keys) AS wanted CROSS JOIN queue_pending job
    WHERE job.seq = (
        SELECT seq FROM queue_pending WHERE status = 'ready' AND rate_key = wanted.value
        ORDER BY queue, kind LIMIT 1)
    UNION ALL
    SELECT job.rate_key, job.queue, job.kind FROM lanes CROSS JOIN queue_pending job
    WHERE job.seq = coalesce(
        (SELECT seq FROM queue_pending WHERE status = 'ready' AND rate_key = lanes.rate_key
        AND queue = lanes.queue AND kind > lanes.kind ORDER BY kind LIMIT 1),
        (SELECT seq FROM queue_pending WHERE status = 'ready' AND rate_key = lanes.rate_key
        AND queue > lanes.queue ORDER BY queue, kind LIMIT 1)))
SELECT job.seq, job.rate_key, job.parked
FROM lanes CROSS JOIN json_each('[0, 1]') AS flag CROSS JOIN queue_pending job
WHERE job.seq IN (
    SELECT seq FROM queue_pending WHERE status = 'ready' AND rate_key = lanes.rate_key
    AND queue = lanes.queue AND kind = lanes.kind AND suspect = flag.value ORDER BY priority, turn, seq LIMIT :room)

-- name: woken_jobs
SELECT wait.seq FROM queue_wakes wake CROSS JOIN queue_waits wait
WHERE wait.cause = wake.cause AND wait.since <= wake.since LIMIT :limit
