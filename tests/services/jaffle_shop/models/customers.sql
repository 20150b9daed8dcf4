select customers.*, count(orders.order_id) as number_of_orders, sum(orders.amount) as total_order_amount
from {{ ref('stg_customers') }} as customers
left join {{ ref('orders') }} as orders using (customer_id)
group by all
