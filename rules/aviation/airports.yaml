table: aviation.airports
tier: 2
consumers: [route-map]
runbook: runbooks/airports.md
description: Airports by their FAA code, with position and time zone.
unmasked: [faa, lat, lon]
checks:
  - {use: join_key, with: {column: faa, key: code, thing: an airport}}

  - id: position_on_earth
    expression: lat BETWEEN -90 AND 90 AND lon BETWEEN -180 AND 180
    reason: The route map cannot draw a position outside these bounds.
