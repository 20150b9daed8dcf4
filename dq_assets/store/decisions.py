"""Each batch's decision record. Batches that were judged by the same rules share one copy of them."""

import sqlalchemy as sa

from dq_assets.model.decision import Basis, DecisionRecord, Definition, PolicyAnswer
from dq_assets.store.batches import Batches
from dq_assets.store.holds import Overrides
from dq_assets.store.queries import Queries
from dq_assets.store.schema import decisions, definitions


class Decisions(Queries):
    def add(self, batch_id: str, basis: Basis) -> None:
        digest = basis.definition.digest
        if not self._connection.scalar(sa.select(sa.exists().where(definitions.c.digest == digest))):
            body = basis.definition.model_dump(mode="json")
            self._connection.execute(definitions.insert(), {"digest": digest, "body": body})
        row = {
            "batch_id": batch_id,
            "definition": digest,
            "pipeline_version": basis.pipeline_version,
            "audit_seconds": basis.audit_seconds,
            "input_columns": basis.input_columns,
            "policy": basis.policy and basis.policy.model_dump(mode="json"),
        }
        self._connection.execute(decisions.insert(), row)

    def basis(self, batch_id: str) -> Basis | None:
        query = sa.select(decisions, definitions.c.body).join(definitions).where(decisions.c.batch_id == batch_id)
        for row in self._rows(query):
            policy = PolicyAnswer(**row["policy"]) if row["policy"] else None
            return Basis(
                Definition(**row["body"]), row["pipeline_version"], row["audit_seconds"], row["input_columns"], policy
            )
        return None

    def record(self, batch_id: str) -> DecisionRecord | None:
        batches = Batches(self._connection)
        if (batch := batches.get(batch_id)) is None:
            return None
        overrides = Overrides(self._connection).of(batch.table)
        own = [one for one in reversed(overrides) if one.batch_id and one.batch_id in (batch.id, batch.releases)]
        released = self.record(batch.releases) if batch.releases else None
        return DecisionRecord(batch, batches.report(batch.id), self.basis(batch.id), tuple(own), released)
