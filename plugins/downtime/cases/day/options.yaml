# The clocks change during this night.
now: "2026-03-29T05:00:00Z"
