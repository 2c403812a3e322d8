"""The operator's console: static files that call the REST API from the browser."""
