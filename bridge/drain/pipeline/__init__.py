"""The way of one message: `consumer` receives, `submitter` claims, POSTs and records, `settler` settles."""
