table: main.orders
checks:
  - range: {column: amount, min: 0}
