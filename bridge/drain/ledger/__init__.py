"""The ledger is the bridge's database: what became of each correlation, and what replicas share."""
