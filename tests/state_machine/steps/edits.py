"""Edits of the table's rules, in whichever file, pattern, template or variable has them, and how those go wrong."""

from dataclasses import replace
from functools import partial

from tests.state_machine.rules import LIMITS, Rule, RuleFile
from tests.state_machine.steps.passes import watch
from tests.state_machine.steps.registry import step
from tests.state_machine.world import TABLE

WRITES = (None, "replace", "append", "merge", "merge")
GRAINS = ("day", "day", "month", None)
ZONES = ("UTC", "Asia/Tokyo", "America/Los_Angeles")


def is_sound(model):
    return not model.file_fault


def has_rules(model):
    return is_sound(model) and bool(model.file.rules)


edit = partial(step, when=is_sound, touches_rows=False, invites_pass=True)


def severities(rule):
    return ("block", "block", "high", "warn", *("quarantine", "quarantine") * rule.judges_rows)


def random_rule(random, kind):
    rule = Rule(kind, random.choice(LIMITS[kind]), "block")
    return replace(rule, severity=random.choice(severities(rule)))


def random_file(random, gate):
    rules = tuple(random_rule(random, kind) for kind in ("range", *random.sample(sorted(LIMITS.keys() - {"range"}), 1)))
    write = random.choice(WRITES) if gate else None
    return RuleFile(random.choice((1, 1, 2, 3)), rules, write, random.choice(GRAINS))


def another(random, choices, current):
    return random.choice([choice for choice in choices if choice != current])


def save(world, **changes):
    model = world.model
    model.file, model.settled, model.lost_most = replace(model.file, **changes), False, False
    if changes.keys() & {"grain", "zone"}:
        model.note("layout")
    world.files.write(model.file)
    world.say(changes)


def change_rule(world, rule, **changes):
    save(world, rules=tuple(replace(one, **changes) if one == rule else one for one in world.model.file.rules))


def adjustable(model):
    return [rule for rule in model.file.rules if len(LIMITS[rule.kind]) > 1]


@edit(when=lambda model: is_sound(model) and adjustable(model), weight=2)
def edit_rule(world, random):
    rule = random.choice(adjustable(world.model))
    if rule.kind == "range" and random.random() < 0.3:
        change_rule(world, rule, nulls_fail=not rule.nulls_fail)
    else:
        change_rule(world, rule, limit=another(random, LIMITS[rule.kind], rule.limit))


@edit(when=has_rules)
def edit_id(world, random):
    rule = random.choice(world.model.file.rules)
    change_rule(world, rule, id=another(random, (None, f"{rule.kind}_a", f"{rule.kind}_b"), rule.id))


@edit(when=has_rules, weight=2)
def edit_severity(world, random):
    rule = random.choice(world.model.file.rules)
    change_rule(world, rule, severity=another(random, severities(rule), rule.severity))


@edit(when=lambda model: is_sound(model) and len(model.file.rules) < 3)
def add_rule(world, random):
    rules = world.model.file.rules
    kind = random.choice(sorted(LIMITS.keys() - {rule.kind for rule in rules}))
    save(world, rules=(*rules, random_rule(random, kind)))


@edit(when=has_rules)
def delete_rule(world, random):
    rules = world.model.file.rules
    gone = random.choice(rules)
    save(world, rules=tuple(rule for rule in rules if rule != gone))


def holding_rules(model):
    held = model.settled and model.file.enforced and not model.file_fault
    return sorted({rule for _, rule in model.unreleased(model.rows)}, key=repr) if held else []


@edit(when=holding_rules, touches_rows=True, invites_pass=False)
def delete_holding_rule_and_watch(world, random):
    gone, before = random.choice(holding_rules(world.model)), world.overrides()
    save(world, rules=tuple(rule for rule in world.model.file.rules if rule != gone))
    watch(world, random)
    if world.project.status(TABLE) != "blocked":
        assert len(world.overrides()) > len(before), "a deleted rule ended a hold, and that is not on record"


@edit()
def edit_grain(world, random):
    save(world, grain=another(random, GRAINS, world.model.file.grain))


@edit()
def edit_zone(world, random):
    save(world, zone=another(random, ZONES, world.model.file.zone))


@edit(needs="gate")
def edit_write(world, random):
    save(world, write=another(random, WRITES, world.model.file.write))


@edit(when=lambda model: is_sound(model) and model.file.enforced)
def observe(world, random):
    save(world, mode="observe")


@edit(when=lambda model: is_sound(model) and not model.file.enforced, weight=3, always=True)
def enforce(world, random):
    save(world, mode="enforce")


@edit()
def spoil_file(world, random):
    model, path = world.model, random.choice(world.files.needed(world.model.file))
    text = path.read_text()
    spoilt = {
        "broken": text + "checks: [\n",
        "misspelt": text.replace("shop.ord", "shop.odr").replace("template: order", "template: odrer"),
        "unnamed": text.replace("table:", "tabel:"),
        "missing": None,
    }
    # A pattern that the store never saw with rules leaves the table its own file, and so open.
    faults = sorted(spoilt) if model.guarded or "pattern" not in world.files.through else ["broken"]
    if path == world.files.template_path:  # a file that names nothing and never had a table closes the bystander too
        faults = [fault for fault in faults if fault != "unnamed"]
    model.file_fault, model.settled = random.choice(faults), False
    world.say(f"{path.name} {model.file_fault}")
    if model.file_fault in ("missing", "misspelt") and not model.guarded:
        model.note("forgotten")
    if spoilt[model.file_fault]:
        path.write_text(spoilt[model.file_fault])
    else:
        path.unlink()


@edit(when=lambda model: model.file_fault, weight=8, always=True)
def mend_file(world, random):
    world.model.file_fault = None
    save(world)
