"""Real processes under load and faults, and the checker that judges what they did."""
