-- Locks, the time and wake-ups. A query that waits for a lock returns the time after the wait.
-- Names share 2,048 advisory locks, because the server's lock table is small. 5967374 marks them as ours.

-- name: now
SELECT date_part('epoch', clock_timestamp())

-- name: lock_names
SELECT date_part('epoch', clock_timestamp()), count(pg_advisory_xact_lock(5967374, stripe))
FROM (SELECT DISTINCT hashtext(name) & 2047 AS stripe FROM unnest(CAST(:names AS text[])) AS name ORDER BY 1) AS stripes

-- name: lock_signals
-- They have locks of their own, since they are taken before all the others.
SELECT date_part('epoch', clock_timestamp()), count(pg_advisory_xact_lock(5967374, 2048 + stripe))
FROM (SELECT DISTINCT hashtext(name) & 255 AS stripe FROM unnest(CAST(:names AS text[])) AS name ORDER BY 1) AS stripes

-- name: lock_rates
SELECT date_part('epoch', clock_timestamp()) FROM pg_advisory_xact_lock(5967374, -1)

-- name: lock_jobs
-- The count of the stripes is taken before the first row is locked.
WITH running AS (SELECT seq FROM queue_running WHERE seq = ANY(:seqs) ORDER BY seq FOR UPDATE),
    pending AS (SELECT seq FROM queue_pending WHERE seq = ANY(:seqs) ORDER BY seq FOR UPDATE),
    ended AS (SELECT seq FROM queue_ended WHERE seq = ANY(:seqs) ORDER BY seq FOR UPDATE)
SELECT date_part('epoch', clock_timestamp()), coalesce(array_agg(seq), '{}')
FROM (TABLE running UNION ALL TABLE pending UNION ALL TABLE ended) AS locked
WHERE (SELECT count(pg_advisory_xact_lock(5967374, stripe)) FROM (
    SELECT DISTINCT hashtext(name) & 2047 AS stripe FROM queue_requests, unnest(ARRAY[slot, batch_id]) AS name
    WHERE seq = ANY(:seqs) AND name IS NOT NULL ORDER BY 1) AS stripes) >= 0

-- name: announce
SELECT nextval('queue_wakeups'), pg_notify('queue_ready', :service)

-- name: announcements
SELECT last_value FROM queue_wakeups

-- name: listen
LISTEN queue_ready

-- name: backend_pid
SELECT pg_backend_pid()
