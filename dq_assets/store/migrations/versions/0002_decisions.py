"""Decision records, and letters to other systems than the teams' channels."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "definitions",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("body", sa.JSON(), nullable=False),
    )
    op.create_table(
        "decisions",
        sa.Column("batch_id", sa.Text(), sa.ForeignKey("batches.id"), primary_key=True),
        sa.Column("definition", sa.Text(), sa.ForeignKey("definitions.digest"), nullable=False),
        sa.Column("pipeline_version", sa.Text()),
        sa.Column("audit_seconds", sa.Float(), nullable=False),
        sa.Column("input_columns", sa.JSON(), nullable=False),
        sa.Column("policy", sa.JSON()),
    )
    op.add_column("outbox", sa.Column("feed", sa.Text()))
    op.drop_index("outbox_undelivered", "outbox")
    op.create_index("outbox_undelivered", "outbox", ["delivered_at", "feed"])
