table: finance.payments
owner: team-payments
consumers: [{name: fraud-model, kind: model, owner: team-ml}]
runbook: runbooks/payments.md
description: The payment provider's daily export, one row for each payment.
partition_by: {column: day, start: 2025-01-01}
unmasked: [day, currency, status]
pii: [customer_email]
checks:
  - id: amount_non_negative
    range: {column: amount, min: 0}
    reason: Refunds have their own feed, so a negative amount is an export bug that understates revenue.
    examples:
      pass: [{amount: 19.90}, {amount: 0}]
      fail: [{amount: -0.01}]

  - id: known_currency
    accepted_values: {column: currency, set: iso_4217}
    severity: quarantine
    reason: A payment in an unknown currency cannot be converted, and the rest of the day need not wait for it.
    examples:
      pass: [{currency: EUR}, {currency: NOK}]
      fail: [{currency: eur}, {currency: EURO}]

  - primary_key: payment_id
    reason: A payment that is sent twice would be counted twice.
    examples:
      pass: [{payment_id: 1}, {payment_id: 2}]
      fail:
        - [{payment_id: 1}, {payment_id: 1}]
        - [{payment_id: null}]

  - not_null: [amount, currency, status]
    reason: Revenue would silently leave out a payment that lacks any of these.

  - accepted_values: {column: status, values: [captured, declined]}
    reason: Only captured payments are revenue, so someone has to classify a new status.

  - matches: {column: customer_email, format: email}
    mostly: 0.99
    severity: warn
    reason: Receipts go to this address. A few typing mistakes are normal.
