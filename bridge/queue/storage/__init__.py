"""The queue's tables, all its SQL, and how a transaction locks, reads and writes rows."""
