table: aviation.airports
tier: 2
owner: team-flight-data
consumers: [route-map]
runbook: runbooks/airports.md
description: Airports by their FAA code, with position and time zone.
unmasked: [faa, lat, lon]
checks:
  - primary_key: faa
    severity: block
    reason: A repeated code would double an airport's flights in every join.

  - id: position_on_earth
    expression: lat BETWEEN -90 AND 90 AND lon BETWEEN -180 AND 180
    reason: The route map cannot draw a position outside these bounds.
