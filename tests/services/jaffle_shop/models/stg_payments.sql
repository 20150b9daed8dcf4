-- The test plants a fault by turning the sign.
select id as payment_id, order_id, payment_method, {{ env_var('PAYMENT_SIGN', '1') }} * amount / 100 as amount
from {{ ref('raw_payments') }}
