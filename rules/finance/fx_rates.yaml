table: finance.fx_rates
description: The budget rates at which revenue is reported in euros.
unmasked: [currency, eur_per_unit]
checks:
  - primary_key: currency
    reason: A second rate would double that currency's payments.

  - id: positive_rate
    expression: eur_per_unit > 0
    nulls: fail
    reason: A missing or zero rate would erase that currency's revenue.
