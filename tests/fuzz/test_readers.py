"""Any input gives a result or a RuleError. For a longer search, set DQ_FUZZ to the number of inputs for each reader."""

import os

import pytest
from hypothesis import Phase, given, settings

from dq_assets.model.errors import RuleError
from tests.fuzz.damage import damaged, garbled, spelled
from tests.fuzz.documents import DOCUMENTS
from tests.fuzz.readers import READERS

INPUTS = int(os.environ.get("DQ_FUZZ", 100))


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_the_documents_are_valid_before_they_are_damaged(kind, tmp_path):
    for document in DOCUMENTS[kind]:
        if "contract" not in document:
            assert READERS[kind](tmp_path, spelled(document).encode()), document


@pytest.mark.parametrize(("strategy", "share"), [(damaged, 0.8), (garbled, 0.2)])
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_any_input_is_read_or_refused(kind, strategy, share, tmp_path):
    @settings(max_examples=int(INPUTS * share), phases=[Phase.generate])
    @given(strategy(DOCUMENTS[kind]))
    def read(content):
        try:
            READERS[kind](tmp_path, content)
        except RuleError as error:
            assert error.problems and all(problem.message and problem.place.line > 0 for problem in error.problems)

    read()
