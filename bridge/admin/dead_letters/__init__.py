"""Lists, replays and purges dead letters, for `sbridge dlq`."""
