table: aviation.flights
tier: 2
consumers: [route-map, {name: delay-forecast, kind: model, owner: team-ml}]
runbook: runbooks/airports.md
description: Every flight that left New York in 2013.
depends_on: [aviation.airlines, aviation.airports, aviation.planes]
unmasked: [carrier, origin, dest]
checks:
  # Not quarantined: the flights are real, and it is the list of airports that falls short.
  - id: known_destination
    references: {column: dest, table: aviation.airports, to: faa}
    severity: high
    reason: A flight to an unlisted airport drops out of every report that joins the two tables.

  - id: known_carrier
    references: {column: carrier, table: aviation.airlines}
    reason: Punctuality is reported by airline.

  - id: registered_plane
    references: {column: tailnum, table: aviation.planes}
    mostly: 0.8
    severity: warn
    reason: Two airlines report fleet numbers instead of tail numbers, so some flights never match.

  - accepted_values: {column: origin, values: [EWR, JFK, LGA]}
    severity: block
    reason: Any other origin means that the wrong extract was loaded.

  - id: flown_flights_departed
    not_null: dep_time
    where: air_time IS NOT NULL
    reason: A flight with no departure time is counted as cancelled.
    examples:
      pass: [{dep_time: 517, air_time: 227}, {dep_time: null, air_time: null}]
      fail: [{dep_time: null, air_time: 227}]
