-- Deleting what is no longer needed. Services that do so together take different rows.

-- name: nth_end_time
SELECT ended_at FROM queue_ended WHERE status <> 'failed' AND ended_at > :since AND ended_at < :time
ORDER BY ended_at LIMIT 1 OFFSET :skip

-- name: old_jobs
SELECT seq, ended_at FROM queue_ended job
WHERE status <> 'failed' AND ended_at >= :since AND ended_at < :time AND NOT EXISTS (
    SELECT 1 FROM queue_batches
    WHERE id = (SELECT batch_id FROM queue_requests WHERE seq = job.seq) OFFSET 0)
AND NOT EXISTS (
    SELECT 1 FROM queue_steps WHERE job_id = (SELECT parent_id FROM queue_requests WHERE seq = job.seq) OFFSET 0)
ORDER BY ended_at LIMIT :limit FOR UPDATE SKIP LOCKED

-- name: delete_jobs
DELETE FROM queue_ended WHERE seq = ANY(:seqs) RETURNING status, queue, kind

-- name: prune_batches
DELETE FROM queue_batches WHERE id = ANY(ARRAY(
    SELECT id FROM queue_batches WHERE ended_at < :time
    AND NOT EXISTS (SELECT 1 FROM queue_callbacks WHERE batch_id = queue_batches.id OFFSET 0)
    LIMIT :limit FOR UPDATE SKIP LOCKED))
RETURNING id

-- name: expired_receipts
SELECT id, (SELECT seq FROM queue_requests WHERE seq BETWEEN first_parent AND last_parent LIMIT 1) IS NOT NULL
FROM queue_receipts WHERE expires_at < :time LIMIT :limit FOR UPDATE SKIP LOCKED

-- name: extend_receipts
UPDATE queue_receipts SET expires_at = :until WHERE id = ANY(:ids)

-- name: prune_started_orders
DELETE FROM queue_started_orders WHERE id = ANY(ARRAY(
    SELECT id FROM queue_started_orders WHERE expires_at < :time LIMIT :limit FOR UPDATE SKIP LOCKED))
RETURNING id

-- name: prune_rates
DELETE FROM queue_rates WHERE id = ANY(ARRAY(
    SELECT id FROM queue_rates WHERE offer_at IS NULL AND expires_at < :time LIMIT :limit FOR UPDATE SKIP LOCKED))
RETURNING id

-- name: prune_workers
DELETE FROM queue_workers WHERE id = ANY(ARRAY(
    SELECT id FROM queue_workers WHERE seen_at < :time LIMIT :limit FOR UPDATE SKIP LOCKED))
RETURNING id

-- name: prune_recurring
DELETE FROM queue_recurring WHERE id = ANY(ARRAY(
    SELECT id FROM queue_recurring WHERE next_at < :time LIMIT :limit FOR UPDATE SKIP LOCKED))
RETURNING id

-- name: prune_outcomes
DELETE FROM queue_outcomes WHERE minute > 0 AND minute < :minute
