table: aviation.planes
tier: 3
owner: team-flight-data
description: Aircraft in the FAA registry, by tail number.
unmasked: [seats]
checks:
  - primary_key: tailnum
    severity: block
    reason: A repeated tail number would double a plane's flights in every join.

  - range: {column: seats, min: 1, max: 853}
    reason: No airliner is certified for more than 853 passengers.
