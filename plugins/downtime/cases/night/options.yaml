# The clocks change during this night.
now: "2026-03-28T23:00:00Z"
