table: aviation.airlines
tier: 3
description: The airlines that flew out of New York in 2013.
unmasked: [carrier]
checks:
  - {use: join_key, with: {column: carrier, key: code, thing: an airline}}
