"""The reaper service: expiry and retention."""
