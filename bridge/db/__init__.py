"""Engines, group commit and the migration runner, shared by the ledger and the queue."""
