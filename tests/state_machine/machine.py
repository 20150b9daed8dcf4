"""Turns the steps into a Hypothesis state machine, and runs it."""

from contextlib import closing
from random import Random

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import FlakyStrategyDefinition
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.state_machine.files import WAYS
from tests.state_machine.steps import STEPS, edits, outside, passes
from tests.state_machine.world import World

DRAWS = st.integers(0, 2**32)
DRAWS_IN_A_RUN = 40
KINDS_IN_A_RUN = 0.7
PASS_FOLLOWS = 0.3
# The share of runs in which the rules come through a pattern; likewise a template, and variables.
SHARED = 0.35


def begin(lake_type, seed):
    """A project whose table another job has written, or which is yet to be published."""
    random, gate = Random(seed), "gate" in lake_type.abilities
    through = [way for way in WAYS if Random(f"{seed} {way}").random() < SHARED]
    world = World(lake_type, edits.random_file(random, gate), through)
    world.log.append(f"begin({lake_type.name}, {seed}) {world.model.file} through {through}")
    if not gate or random.random() < 0.5:
        outside.append(world, world.new_rows(random, 4, doubtful=0.1))
    passes.watch(world, random)
    world.check_rows()
    return world


def take(world, name, seed):
    """One step and the assertions that follow it. Returns False if the step found nothing to act on."""
    step = STEPS[name]
    world.model.step += 1
    world.log.append(f"{world.model.step}. {name}({seed})")
    if step.run(world, Random(seed)) is False:
        world.log.pop()
        return False
    if step.touches_rows:
        world.check_rows()
    world.check_status()
    world.check_bystander()
    return True


class Stop(BaseException):
    """Ends Hypothesis's search at once. It would replay and shrink an Exception, which takes minutes here."""


class TableMachine(RuleBasedStateMachine):
    """Each draw picks one of the steps that can be taken, by weight, and that step's details.

    With a rule for each step, Hypothesis spends whole runs on repeating the simplest one, which is too slow a way to
    search on a real lake. For the same reason a draw is mixed with the number of steps so far.
    """

    def __init__(self, lake_type, seed, counts, is_done):
        super().__init__()
        self.lake_type, self.seed, self.counts, self.is_done = lake_type, seed, counts, is_done
        self.world = None

    def _random(self, draw):
        if self.is_done():
            raise Stop
        return Random(f"{self.seed} {self.counts.total()} {draw}")

    @initialize(draw=DRAWS)
    def start(self, draw):
        random = self._random(draw)
        self.world = begin(self.lake_type, random.getrandbits(24))
        # A run that leaves out some kinds of step goes deeper with the others.
        possible = [name for name, step in STEPS.items() if step.needs in (None, *self.lake_type.abilities)]
        self.names = [name for name in possible if STEPS[name].always or random.random() < KINDS_IN_A_RUN]

    @rule(draw=DRAWS)
    def advance(self, draw):
        random = self._random(draw)
        names = [name for name in self.names if STEPS[name].when(self.world.model)]
        (name,) = random.choices(names, [STEPS[name].weight for name in names])
        self._take(name, random)
        if STEPS[name].invites_pass and random.random() < PASS_FOLLOWS:
            self._take("watch", random)

    def _take(self, name, random):
        try:
            self.counts[name] += take(self.world, name, random.getrandbits(24))
        except Exception as error:
            error.add_note("The steps that led to it:\n" + "\n".join(self.world.log))
            raise Stop from error

    def teardown(self):
        if self.world:
            self.world.close()


def explore(lake_type, seed, counts, is_done):
    """Adds the steps taken to `counts` until `is_done()`, and raises the first violation."""
    settings = hypothesis.settings(max_examples=10**6, stateful_step_count=DRAWS_IN_A_RUN)
    machine = hypothesis.seed(seed)(lambda: TableMachine(lake_type, seed, counts, is_done))
    try:
        run_state_machine_as_test(machine, settings=settings)
    except (Stop, FlakyStrategyDefinition) as error:
        # Hypothesis calls it flaky if a stop cuts short a run whose beginning it has seen before.
        stop = error if isinstance(error, Stop) else error.__context__
        assert isinstance(stop, Stop), error
        if stop.__cause__:
            raise stop.__cause__ from None


def replay(lake_type, seed, steps):
    """Takes the steps of a log again, given as pairs of a name and a seed. Any that cannot be taken are left out."""
    with closing(begin(lake_type, seed)) as world:
        for name, step_seed in steps:
            if STEPS[name].when(world.model):
                take(world, name, step_seed)
