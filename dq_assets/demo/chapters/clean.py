"""An ordinary day goes all the way to the board report."""

from dq_assets.demo import finance
from dq_assets.demo.stage import Stage
from dq_assets.model.result import Status


def play(stage: Stage) -> list[str]:
    day = stage.days_ago(3)
    stage.say(f"{day}: generated payments are cleaned, summed, reconciled with the bank, and reported.")
    finance.deliver(stage.root, day)
    outcomes = stage.run(finance.RATES, *finance.DAILY_RUN, day=day).outcomes.values()
    passed = sum(result.status is Status.PASS for outcome in outcomes for result in outcome.report)
    return [f"{day}: {sum(outcome.published for outcome in outcomes)} tables were published; {passed} checks passed."]
