table: aviation.airlines
tier: 3
owner: team-flight-data
description: The airlines that flew out of New York in 2013.
unmasked: [carrier]
checks:
  - primary_key: carrier
    severity: block
    reason: A repeated code would double an airline's flights in every join.
