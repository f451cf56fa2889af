"""The bridge's values and decisions. Nothing here waits, or talks to the bus, the target or the ledger."""
