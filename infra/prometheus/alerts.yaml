# Alert rules for Prometheus. Each has a row in the runbook: docs/guides/monitor.md#when-an-alert-fires.
groups:
  - name: sbridge-bridge
    rules:
      - alert: BridgeDown
        expr: absent(up{job="sbridge-bridge"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No replica of the bridge answers.

      - alert: BridgeCannotReceive
        expr: min by (route) (bridge_bus_up) == 0 unless on (route) max by (route) (bridge_paused) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot receive from Service Bus.

      - alert: BridgeGateShut
        expr: max by (route) (bridge_gate_open) == 0 unless on (route) max by (route) (bridge_paused) == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The target or the ledger is down, so messages wait.

      - alert: BridgeBacklogOld
        expr: max by (route) (bridge_backlog_age_seconds) > 900 unless on (route) max by (route) (bridge_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A message has waited for over 15 minutes.

      - alert: BridgeDeadLetters
        expr: max by (route) (bridge_dead_letter_messages) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The dead-letter queue holds messages.

      - alert: BridgeCountFails
        expr: min by (route) (bridge_count_failed) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The backlog or the dead letters cannot be counted, so their alerts cannot fire.

      - alert: BridgeEventsLate
        expr: max by (route) (bridge_outbox_lag_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An event has waited for over 5 minutes to be published.

      - alert: BridgeLeftPaused
        expr: max by (route) (bridge_paused) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The route has been paused for an hour.

  - name: sbridge-queue # delete this group if the target is your own service
    rules:
      - alert: QueueDown
        expr: absent(up{job="sbridge-queue"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No queue service answers.

      - alert: QueueJobsOverdue
        expr: max by (queue) (sbridge_queue_oldest_due_seconds) > 600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A job has waited for a worker for over 10 minutes.

      - alert: QueueJobsFailed
        expr: max by (queue) (sbridge_queue_jobs{status="failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Jobs have failed, and will not be retried.

      - alert: QueueLeftPaused
        expr: max by (queue) (sbridge_queue_paused) == 1 and on (queue) sbridge_queue_jobs{status="ready"} > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Jobs have waited for an hour in a paused queue.
