"""The worker agent: slots and the containers that run in them."""
