"""Says what reading more of a relation would fetch, so that work which no verdict rests on can stay cheap."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dq_assets.engines.footers import read_footer
from dq_assets.engines.remote.files import RemoteFile, RemoteParquet, with_parts
from dq_assets.model.queries.relation import Relation, Stream, inputs

# Such work may fetch this share of the files' bytes, or this many bytes if that is more.
SPARE_SHARE, SPARE_BYTES = 0.05, 2**15
# It may make this many requests, or one for each so many bytes of the files if that is more.
SPARE_REQUESTS, BYTES_PER_REQUEST = 64, 2**20
# The footers of this many files stand for all.
SAMPLED_FILES = 8


def is_remote(rows: Relation) -> bool:
    """Say whether any of the rows are in an object store. It makes no request."""
    sources = inputs(rows.tree)
    return any(isinstance(one, RemoteParquet) or (isinstance(one, Stream) and one.in_parts) for one in sources)


def costly_columns(rows: Relation, names: Sequence[str]) -> list[str]:
    """Return the columns that are left when the cheapest have used up what is spare. Local ones cost nothing."""
    remote = [source for source in with_parts(inputs(rows.tree)) if isinstance(source, RemoteParquet)]
    files = [(source, file) for source in remote for file in source.files]
    sampled, sizes, requests = files[:: len(files) // SAMPLED_FILES + 1], Counter[str](), Counter[str]()
    for source, file in sampled:
        with file.owner.errors(file.location):
            for name, size in _unfetched_chunks(source, file):
                sizes[name] += size
                requests[name] += size > 0
    total, share = sum(file.size for _, file in sampled), len(sampled) / max(len(files), 1)
    spare_bytes = max(SPARE_SHARE * total, SPARE_BYTES * share)
    spare_requests = max(total / BYTES_PER_REQUEST, SPARE_REQUESTS * share)
    cheapest_first = sorted(names, key=lambda name: sizes[name.lower()])
    for at, name in enumerate(cheapest_first):
        spare_bytes, spare_requests = spare_bytes - sizes[name.lower()], spare_requests - requests[name.lower()]
        if min(spare_bytes, spare_requests) < 0:
            return cheapest_first[at:]
    return []


def _unfetched_chunks(source: RemoteParquet, file: RemoteFile) -> Iterator[tuple[str, int]]:
    """Yield each column's name in lower case with the bytes that it still lacks, for each row group."""
    footer = read_footer(file.footer())
    named = {one.metadata[b"PARQUET:field_id"]: one.name for one in source.field_ids or ()}
    stored = footer.schema.to_arrow_schema()
    renamed = {one.name: named.get((one.metadata or {}).get(b"PARQUET:field_id"), one.name) for one in stored}
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            top, dot, member = chunk.path_in_schema.partition(".")
            yield f"{renamed.get(top, top)}{dot}{member}".lower(), file.unfetched(start, chunk.total_compressed_size)
