"""Valid rows add up to the wrong total. The day is held until a complete export arrives."""

from dq_assets.demo import finance, provider
from dq_assets.demo.stage import Stage


def play(stage: Stage) -> list[str]:
    day = stage.days_ago(1)
    stage.say(f"{day}: the export is cut short. Every row in it is valid.")
    finance.deliver(stage.root, day, provider.cut_short)
    broken = stage.run(*finance.DAILY_RUN, day=day).outcomes[finance.REVENUE].batch

    stage.say("The repair: the provider sends the whole file, and the day is run again.")
    finance.deliver(stage.root, day)
    repaired = stage.run(finance.PAYMENTS, finance.CLEANED, finance.REVENUE, finance.BOARD_REPORT, day=day)
    return [
        f"{day}: revenue disagreed with the bank and was {broken.state}; "
        f"after the repair it was {repaired.outcomes[finance.REVENUE].batch.state}."
    ]
