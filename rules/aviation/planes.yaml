table: aviation.planes
tier: 3
description: Aircraft in the FAA registry, by tail number.
unmasked: [seats]
checks:
  - {use: join_key, with: {column: tailnum, key: tail number, thing: a plane}}

  - range: {column: seats, min: 1, max: 853}
    reason: No airliner is certified for more than 853 passengers.
