"""Another job writes to a branch, which is promoted on demand or by a pass, released, or discarded."""

from dataclasses import replace

from pyiceberg.expressions import In

from dq_assets.model.records.batch import Outcome
from tests.state_machine.lakes import frame, rows_in
from tests.state_machine.model import BranchWork, Offer
from tests.state_machine.steps.gate import attempt, could_object, quarantined, reasons
from tests.state_machine.steps.outside import ids
from tests.state_machine.steps.passes import watch
from tests.state_machine.steps.registry import step
from tests.state_machine.world import TABLE
from tests.support import iceberg_writer
from tests.support.branches import BranchWriter


def job(world):
    return BranchWriter(world.lake.catalog, TABLE)


@step(when=lambda model: model.rows, needs="gate", weight=4)
def write_branch(world, random):
    """Appends rows, deletes some, or puts new ones in their place."""
    model, writer = world.model, job(world)
    table = writer.table
    head = table.snapshot_by_name(writer.branch) or table.current_snapshot()
    # PyIceberg can neither read nor rewrite a snapshot with equality deletes.
    has_deletes = any(manifest.content for manifest in head.manifests(table.io)) or iceberg_writer.has_equality_deletes(
        table
    )
    stored = [] if has_deletes else rows_in(table.scan(snapshot_id=head.snapshot_id).to_arrow())
    if model.branch is None and model.branch_hold:  # any pass may have ended the hold of a branch that was gone
        still_held = (batch.id for batch in world.project.batches() if batch.branch and batch.state == "held")
        model.branch_hold = next(still_held, None)
    work = model.branch or BranchWork(model.step)
    bad = sorted(model.file.breaking(work.added, "block"))
    old = random.choice([[], [], bad, stored, random.sample(stored, min(1, len(stored)))]) if stored else []
    keys = [row.key for row in old[:2]]
    new = world.new_rows(random, random.randint(0 if old else 1, 3), keys=keys)
    world.say(f"+{sorted(new)} -{ids(old)}")
    if old and new:
        writer.overwrite(frame(new, model.spare_columns), In("id", ids(old)))
    elif old:
        writer.delete(In("id", ids(old)))
    else:
        writer.append(frame(new, model.spare_columns))
    model.branch = work.after(new, set(ids(old)))


def refusals(model):
    work = model.branch
    return reasons(
        # An idle branch may have been behind main since long before.
        main_has_moved=(work.removed_ids or model.since(0, "equality"))
        and model.since(0, "outside", "publish", "rollback"),
        expired_snapshots=model.since(0, "expiry"),
    )


def land(world, outcome):
    """Checks that main has gained and lost just what the branch added and removed, and updates the model."""
    model, work = world.model, world.model.branch
    aside = quarantined(model, work.added)
    kept, removed = work.added - aside, {row for row in model.rows if row.id in work.removed_ids}
    assert ids(removed) == sorted(work.removed_ids), f"rows that main had changed were overwritten: {outcome}"
    if model.file.write == "merge":  # the old version of a quarantined row stays
        spared = {row.key for row in aside} - {row.key for row in kept}
        removed = {row for row in removed if row.key not in spared}
    assert (outcome.published_rows, outcome.quarantined_rows) == (len(kept), len(aside)), str(outcome)
    stale = model.quarantine.keys() - set(world.own_quarantined_rows())
    same_keys = {row for row in model.quarantine if row.key in {new.key for new in work.added}}
    emptied = {row for row in model.quarantine if model.file.partition(row.ts) in model.file.partitions(removed)}
    assert stale <= (same_keys if model.file.write == "merge" else emptied), f"{stale} have left the quarantine"
    model.set_quarantine({row: origin for row, origin in model.quarantine.items() if row not in stale})
    model.offered_ids |= set(ids(work.added))
    model.foreign_ids |= dict.fromkeys(ids(work.added), model.step)
    model.promoted_ids |= set(ids(work.added))
    model.gaps |= removed
    model.set_rows(model.rows - removed)
    offer = Offer(work.added, replace(model.file, write="append"), spare_columns=model.spare_columns)
    model.land(offer, outcome.batch_id, aside)
    model.note("outside")
    model.branch = model.branch_hold = None


def judged(world, outcome):
    model, file, work = world.model, world.model.file, world.model.branch
    world.say(f"-> {outcome}")
    aside = quarantined(model, work.added)
    objections = reasons(
        a_broken_blocking_rule=any(
            rule.judges_rows or row not in aside for row, rule in file.breaches(work.added, "block")
        ),
        too_much_to_quarantine=2 * len(aside) > len(work.added),
    )
    if outcome.published:
        assert not (objections and file.enforced), f"it was promoted despite: {objections}"
        land(world, outcome)
        model.audit()
        return
    repeats = model.repeats_keys(model.rows | work.added)
    diluted = model.branch_hold and aside
    offer = Offer(work.added, replace(file, write="append"))
    excused = objections or repeats or diluted or work.removed_ids or could_object(model, offer) or refusals(model)
    assert excused, f"held with no cause: {outcome}"
    model.branch_hold = outcome.batch_id
    model.branch = replace(work, has_moved=False)


@step(when=lambda model: model.branch and model.exists, needs="gate", weight=8, invites_pass=True)
def promote(world, random):
    model = world.model
    action = lambda: world.project.promote(TABLE, "audit")  # noqa: E731
    went_ahead, outcome = attempt(world, action, may_refuse=refusals(model))
    if went_ahead:
        assert not model.file_fault, f"a branch was taken while the file is {model.file_fault}"
        model.audit()
        judged(world, outcome)
    elif not model.file_fault:
        job(world).remove()
        model.branch = None


@step(when=lambda model: model.branch and model.exists and not model.file_fault, needs="gate", weight=4)
def promote_by_watching(world, random):
    """The file names the audit branch for one pass, so that the model need not expect a promotion in any other."""
    model = world.model
    world.files.write(model.file, "audit_branch: aud*\n")
    watch(world, random)
    world.files.write(model.file)
    newest = next(batch for batch in world.project.batches(TABLE) if batch.branch)
    with world.project.workspace.store.read() as records:
        judged(world, Outcome(newest, records.batches.report(newest.id)))


def is_held(model):
    return model.branch and model.branch_hold and not model.branch.has_moved


@step(when=is_held, needs="gate", weight=4, invites_pass=True)
def release_branch(world, random):
    model, work = world.model, world.model.branch
    may = refusals(model) + reasons(repeated_keys=model.repeats_keys(model.rows | work.added))
    action = lambda: world.project.release(model.branch_hold, "accepted", "tester")  # noqa: E731
    went_ahead, outcome = attempt(world, action, must_refuse=reasons(a_bad_file=model.file_fault), may_refuse=may)
    if went_ahead:
        model.may_have_audited()
        land(world, outcome)
        model.accept_breaches(work.added)
        model.accept_breaches({row for row, rule in model.file.breaches(model.rows, "block") if not rule.judges_rows})


@step(when=is_held, needs="gate", weight=2)
def discard_branch(world, random):
    model = world.model
    if attempt(world, lambda: world.project.discard(model.branch_hold, "not wanted", "tester"))[0]:
        refs = job(world).table.refs()
        assert f"dq-batch-{model.branch_hold}" in refs, "the dropped snapshot has no tag"
        assert refs["audit"].snapshot_id == refs["main"].snapshot_id, "the branch was not reset"
        model.branch = model.branch_hold = None
