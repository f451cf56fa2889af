-- The audit trail.

-- name: save_action
-- An action that takes several transactions adds to its count in each.
INSERT INTO queue_audit AS stored VALUES :rows
ON CONFLICT (id) DO UPDATE SET count = stored.count + excluded.count

-- name: insert_audited_jobs
INSERT INTO queue_audited_jobs VALUES :rows
ON CONFLICT DO NOTHING

-- name: latest_actions
SELECT * FROM queue_audit WHERE at < :before ORDER BY at DESC LIMIT :limit

-- name: actions_on_job
SELECT * FROM queue_audit WHERE id = ANY(ARRAY(SELECT id FROM queue_audited_jobs WHERE seq = :seq))
ORDER BY at DESC LIMIT :limit

-- name: prune_audit
DELETE FROM queue_audit WHERE id = ANY(ARRAY(
    SELECT id FROM queue_audit WHERE at < :time LIMIT :limit FOR UPDATE SKIP LOCKED))
RETURNING id
