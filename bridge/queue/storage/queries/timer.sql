-- Finding what is due, and correcting times after a step of the clock.

-- name: next_due_times
SELECT (SELECT min(due_at) FROM queue_pending WHERE due_at IS NOT NULL),
    (SELECT min(due_at) FROM queue_running),
    (SELECT 0 FROM queue_wakes LIMIT 1),
    (SELECT min(expires_at) FROM queue_pending WHERE expires_at IS NOT NULL),
    (SELECT min(next_at) FROM queue_recurring WHERE id = ANY(:kinds)),
    (SELECT min(offer_at) FROM queue_rates WHERE offer_at IS NOT NULL)

-- name: due_jobs
SELECT seq FROM (
    SELECT * FROM (
        SELECT due_at, seq FROM queue_pending WHERE due_at <= :now ORDER BY due_at, seq LIMIT :limit) AS scheduled
    UNION ALL
    SELECT * FROM (
        SELECT due_at, seq FROM queue_running WHERE due_at <= :now ORDER BY due_at, seq LIMIT :limit) AS lapsed
    UNION ALL
    SELECT * FROM (
        SELECT expires_at, seq FROM queue_pending WHERE expires_at <= :now ORDER BY expires_at, seq LIMIT :limit) AS expired
) AS due ORDER BY due_at, seq LIMIT :limit

-- name: extend_leases
UPDATE queue_running SET due_at = :until
WHERE seq = ANY(ARRAY(SELECT seq FROM queue_running WHERE due_at < :until FOR UPDATE SKIP LOCKED))

-- name: newest_job_time
SELECT created_at FROM queue_requests WHERE seq = (SELECT max(seq) FROM queue_requests)

-- name: move_leases_forward
-- Every service runs this after the clock steps forward, so a second run must not add the step again.
UPDATE queue_running SET due_at = CASE WHEN due_at <= :now THEN due_at + :step ELSE :until END
WHERE due_at < :until

-- name: move_leases_back
UPDATE queue_running
SET due_at = due_at - :back, run_at = CASE WHEN run_at > :now THEN run_at - :back ELSE run_at END
WHERE due_at > :earliest AND due_at < :latest
RETURNING seq

-- name: move_waits_back
-- Any other job that is due in this span was given its time while the clock was right.
UPDATE queue_pending
SET due_at = due_at - :back, run_at = CASE WHEN run_at > :now THEN run_at - :back ELSE run_at END
WHERE due_at > :earliest AND due_at < :latest AND (attempt > 0 OR (
    SELECT created_at > :now OR policies LIKE :debounced
    FROM queue_requests WHERE seq = queue_pending.seq))
RETURNING seq

-- name: move_timeouts_back
UPDATE queue_steps SET until = until - :back WHERE status = 'waiting' AND until > :earliest
AND job_id = ANY(ARRAY(SELECT id FROM queue_requests WHERE seq = ANY(:seqs)))

-- name: move_creation_back
UPDATE queue_requests SET created_at = created_at - :back WHERE seq = ANY(:seqs) AND created_at > :now

-- name: move_offers_back
UPDATE queue_rates SET offer_at = :now WHERE offer_at > :now AND offer_at - per > :now
