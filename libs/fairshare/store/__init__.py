"""All of Fairshare's SQL, one module per subject."""
