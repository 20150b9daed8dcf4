"""Engines quote cell values in their errors, in no fixed place. Only words known to be harmless are kept."""

import re

from sqlglot import exp

from dq_assets.model.masking import mask

_HARMLESS = frozenset(
    """a according addition an and be because bigint blob boolean bytes can cannot cast casting column conversion
    convert could csv date decimal destination division double end error expected failed field file float for format
    found from has in input int int8 int16 int32 int64 int128 integer invalid io is json large line list magic malformed
    more multiplication no not of one open out overflow parquet parse range read returned row small source specifier
    string subquery subtraction t than the time timestamp to too type unterminated value varchar was when with
    zero""".split()  # noqa: SIM905
)
_TOKEN = re.compile(r"""(?<!\w)'.*'|".*"|[^\W_]+(?:_[^\W_]+)*""", re.DOTALL)


def is_from_the_system(error: Exception) -> bool:
    """Such as a full disk. Its text names a file at most."""
    return isinstance(error, FileNotFoundError | PermissionError) or (isinstance(error, OSError) and bool(error.errno))


def masked_error(message: str, query: exp.Expr, paths: list[str]) -> str:
    names = {name.name.lower() for name in query.find_all(exp.Identifier)}

    def keep_or_mask(match: re.Match[str]) -> str:
        token = match[0]
        return token if token.lower() in _HARMLESS or token.lower() in names else str(mask(token))

    masked = _TOKEN.sub(keep_or_mask, message)
    return masked + "".join(f" (file {path})" for path in paths if path in message)
