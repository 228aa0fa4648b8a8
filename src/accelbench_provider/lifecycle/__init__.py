"""Gets machines, watches them and deletes them, in the same way for every cloud.

- `reconciler` is the loop that `run_reconciler` and `teardown` share. `decisions` and `failover`
  choose its next step, from those in `steps`.
- `reaper` deletes what no run will come back for. `fleet_reaper` runs it for fleet files,
  `locations` tells it where to search, and `abandoned` frees a vanished machine's reservation.
- `budget` and `reservations` enforce `max_cost` and `max_machines`, and `rate_limit` a cloud's
  limits on requests.
- `status` says what the store knows about a machine, and `usage` how long it was billed.
"""
