{{ config(meta={'tier': 1, 'owner': 'finance'}) }}
select orders.*, coalesce(sum(payments.amount), 0) as amount
from {{ ref('stg_orders') }} as orders
left join {{ ref('stg_payments') }} as payments using (order_id)
group by all
