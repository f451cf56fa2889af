"""Notices when the queue's clock is set forward or back, and moves the stored times that this falsifies."""

from dataclasses import dataclass

from bridge.queue.storage.transaction import Transaction

_SMALLEST_STEP = 1
_USUAL_LEASE = 60
_WORTH_REWINDING = 600  # a smaller step back only makes some jobs that much late


@dataclass(frozen=True)
class Reading:
    """The queue's clock, which was read between two readings of a monotonic one."""

    now: float
    before: float
    after: float

    def step_since(self, last: "Reading") -> float:
        """How far the clock was set forward, or back if negative. A slow reading never passes for a step."""
        passed = self.now - last.now
        forward, back = passed - (self.after - last.before), passed - (self.before - last.after)
        return forward if forward > _SMALLEST_STEP else back if back < -_SMALLEST_STEP else 0


def keep_leases(tx: Transaction, step: float) -> None:
    """After a step forward. Every service does this, so a second time must not add the step again."""
    tx.sql.run(
        """UPDATE queue_jobs SET due_at = CASE WHEN due_at <= :now THEN due_at + :step ELSE :until END
        WHERE due_at < :until AND status = 'running'""",
        now=tx.now,
        step=step,
        until=tx.now + min(step, _USUAL_LEASE),
    )


def rewind(tx: Transaction, back: float) -> None:
    """After a step back: leases and waits that were counted from the wrong time count from the right one."""
    if back >= _WORTH_REWINDING:
        # Any other job that is due in this span was given its time while the clock was right.
        tx.sql.run(
            """UPDATE queue_jobs SET due_at = due_at - :back,
                run_at = CASE WHEN run_at > :now THEN run_at - :back ELSE run_at END,
                created_at = CASE WHEN created_at > :now THEN created_at - :back ELSE created_at END
            WHERE due_at > :earliest AND due_at < :latest
            AND (attempt > 0 OR created_at > :now OR policies LIKE :debounced)""",
            back=back,
            now=tx.now,
            earliest=tx.now + back / 2,
            latest=tx.now + back * 2,
            debounced='%"debounce":%',
        )
    tx.lock_rates(())
    tx.sql.run(
        "UPDATE queue_rates SET offer_at = :now WHERE offer_at > :now AND offer_at - per > :now", now=tx.now
    )


def rewind_at_start(tx: Transaction) -> None:
    """The newest job shows if the clock was set back while no service watched it."""
    newest = tx.sql.value("SELECT created_at FROM queue_jobs WHERE seq = (SELECT max(seq) FROM queue_jobs)")
    rewind(tx, (newest or 0) - tx.now)
