-- Steps, signals, and the waits that they end.

-- name: load_steps
SELECT job_id, queue_steps.id, position, queue_steps.type, name, number, attempt, created_at, status, until, signals,
    child_id, child_kind, signal, ended_at, result
FROM json_array_elements(CAST(:keys AS json)) AS wanted, queue_steps
WHERE job_id = value ->> 0 AND queue_steps.id = value ->> 1

-- name: count_steps
SELECT value, (SELECT count(*) FROM queue_steps WHERE job_id = value) FROM unnest(CAST(:ids AS text[])) AS value

-- name: open_steps
SELECT job_id, id, position, type, name, number, attempt, created_at, status, until, signals, child_id, child_kind,
    signal, ended_at
FROM queue_steps WHERE job_id = ANY(:ids) AND status = 'waiting'

-- name: step_pages
-- For each job and position, the steps after it, until they add up to `size`. The last column says if more follow.
SELECT job_id, id, position, type, name, number, attempt, created_at, status, until, signals, child_id, child_kind,
    signal, ended_at, CASE WHEN :results THEN (
        SELECT result FROM queue_steps WHERE job_id = step.job_id AND id = step.id) END, after, position < last
FROM (
    SELECT job_id, queue_steps.id, position, queue_steps.type, name, number, attempt, created_at, status, until,
        signals, child_id, child_kind, signal, ended_at, CAST(value ->> 1 AS integer) AS after,
        sum(CASE WHEN :results THEN size ELSE length(name) END) OVER (PARTITION BY job_id, value ->> 1
            ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS size_before,
        max(position) OVER (PARTITION BY job_id) AS last
    FROM json_array_elements(CAST(:keys AS json)) AS wanted, queue_steps
    WHERE job_id = value ->> 0 AND position > CAST(value ->> 1 AS integer)) AS step
WHERE coalesce(size_before, 0) < :size ORDER BY position

-- name: save_steps
INSERT INTO queue_steps VALUES :rows
ON CONFLICT (job_id, id) DO UPDATE SET attempt = excluded.attempt, status = excluded.status, size = excluded.size,
    signal = excluded.signal, ended_at = excluded.ended_at, result = excluded.result

-- name: reopen_steps
-- Also those that were waited for at the same time, since the job never came to their failures.
UPDATE queue_steps SET status = 'waiting', ended_at = NULL, result = NULL
WHERE job_id = :job_id AND id IN (
    SELECT other.id FROM queue_steps fatal JOIN queue_steps other ON other.job_id = fatal.job_id
    WHERE fatal.job_id = :job_id AND fatal.child_id = :child_id AND other.status = 'failed'
    AND (other.position >= fatal.position OR (other.attempt = fatal.attempt AND other.ended_at >= fatal.created_at))
)

-- name: delete_steps
DELETE FROM queue_steps WHERE job_id = ANY(ARRAY(SELECT id FROM queue_requests WHERE seq = ANY(:keys)))

-- name: next_signal
SELECT seq, created_at, name, data FROM queue_signals WHERE seq = (
    SELECT min((
        SELECT seq FROM queue_signals WHERE name = value
        AND seq NOT IN (SELECT signal FROM queue_steps WHERE job_id = :job_id AND signal IS NOT NULL)
        ORDER BY name, seq LIMIT 1))
    FROM unnest(CAST(:names AS text[])) AS value)

-- name: prune_signals
DELETE FROM queue_signals WHERE seq = ANY(ARRAY(
    SELECT seq FROM queue_signals WHERE created_at < :time LIMIT :limit FOR UPDATE SKIP LOCKED))
RETURNING seq

-- name: insert_wakes
INSERT INTO queue_wakes (cause, since) SELECT * FROM (
    SELECT value, (SELECT max(since) FROM queue_waits WHERE cause = value) AS since
    FROM unnest(CAST(:keys AS text[])) AS value) AS latest
WHERE since IS NOT NULL ON CONFLICT DO NOTHING

-- name: prune_wakes
DELETE FROM queue_wakes WHERE NOT EXISTS (
    SELECT 1 FROM queue_waits WHERE cause = queue_wakes.cause AND since <= queue_wakes.since OFFSET 0)

-- name: mark_joined
UPDATE queue_requests SET joined = true WHERE seq = ANY(:keys) AND parent_id IS NOT NULL AND joined IS NULL

-- name: unshared_children
SELECT seq FROM queue_requests child WHERE seq = ANY(:seqs) AND parent_id = ANY(:parents) AND joined IS NULL
AND NOT EXISTS (SELECT 1 FROM queue_waits WHERE cause = child.id OFFSET 0)

-- name: job_names
SELECT id AS job_id, kind, status FROM queue_jobs WHERE seq = ANY(:seqs) ORDER BY seq

-- name: parent_of_job
SELECT parent_id FROM queue_requests WHERE seq = :seq
