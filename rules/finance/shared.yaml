table: "finance.*"
tier: 1
owner: team-finance-data
