"""The aviation tables are loaded as they were published."""

from dq_assets.demo import aviation
from dq_assets.demo.stage import Stage


def play(stage: Stage) -> list[str]:
    stage.say("The flights that left New York in 2013. No fault was planted in them.")
    outcomes = stage.run(*aviation.FILES).outcomes
    flights, weather = outcomes["aviation.flights"].report, outcomes["aviation.weather"].report
    return [
        f"{flights['known_destination'].failing_rows:,} flights go to airports missing from aviation.airports.",
        f"{weather['one_reading_an_hour'].failing_rows:,} weather rows share an (origin, year, month, day, hour).",
        f"{weather['plausible_wind'].failing_rows:,} wind speed is above 200 mph.",
    ]
