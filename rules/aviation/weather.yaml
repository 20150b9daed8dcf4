table: aviation.weather
tier: 2
owner: team-weather
consumers: [{name: delay-forecast, kind: model, owner: team-ml}]
runbook: runbooks/weather.md
description: Hourly readings at the three New York airports in 2013.
unmasked: [origin, year, month, day, hour, wind_speed]
checks:
  - id: one_reading_an_hour
    unique: [origin, year, month, day, hour]
    severity: quarantine
    reason: Flights are joined to the weather by local hour, so a second reading doubles them.

  - id: plausible_wind
    range: {column: wind_speed, min: 0, max: 200}
    severity: quarantine
    reason: A sustained wind above 200 mph is an instrument fault, and it would skew the delay forecast.

  - not_null: [origin, time_hour]
    severity: block
    reason: A reading with no place or time cannot be joined to anything.
