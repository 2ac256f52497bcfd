"""How a cell's text is read as an id, a number, a flag or a list. Each function returns SQL."""

from collections.abc import Iterable

NO_NUMBER = ("null", "none", "na", "n/a", "#n/a", "<na>", "\\n")
BOOLEANS = ("True", "TRUE", "False", "FALSE")
YES, NO = ("true", "yes", "t", "y"), ("false", "no", "f", "n")
WHOLE = r"^(-?[1-9]\d*|0)\.0+$"
ROUNDED = r"\d(\.\d+[eE]\+?|[eE]\+)\d+|\d{17,}\.0"


def literal(text: str) -> str:
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def among(cell: str, texts: Iterable[str]) -> str:
    return "(" + (" OR ".join(f"{cell} = {literal(text)}" for text in texts) or "false") + ")"


def trimmed(cell: str) -> str:
    """Null if empty. Testing first is several times faster than trimming every cell."""
    return f"""CASE WHEN {cell} < '!' OR suffix({cell}, ' ') OR suffix({cell}, '\t')
        THEN nullif(trim({cell}, ' \t'), '') ELSE {cell} END"""


def as_id(cell: str, nulls: Iterable[str]) -> str:
    """A column of whole numbers with a gap in it is saved as floats, so 7.0 is 7."""
    return rf"""CASE WHEN {among(cell, nulls)} THEN NULL
        WHEN contains({cell}, '.0') THEN regexp_replace({cell}, '{WHOLE}', '\1')
        ELSE {cell} END"""


def as_category(cell: str, nulls: Iterable[str]) -> str:
    return f"""CASE WHEN {among(cell, BOOLEANS)} THEN lower({cell})
        ELSE {as_id(cell, nulls)} END"""


def is_nested(cell: str) -> str:
    """Whether a cell holds a JSON or Parquet list or object, or a list as Python prints it."""
    return f"""CASE WHEN prefix({cell}, '[') OR prefix({cell}, '{{')
        THEN json_valid({cell}) OR {cell} LIKE '[''%'']' ELSE false END"""


def is_rounded(cell: str) -> str:
    """Whether an id went through a float that could not hold its digits, as in 1.23457E+17."""
    return f"""CASE WHEN contains({cell}, '.') OR contains({cell}, '+')
        THEN regexp_full_match({cell}, '{ROUNDED}')
        ELSE false END"""


def as_number(cell: str, decimal: str) -> str:
    """Where the comma is the decimal mark, a dot may group thousands, so it is not guessed at."""
    text = cell if decimal == "." else f"translate({cell}, ',.', '.x')"
    return f"try_cast({text} AS DOUBLE)"


def as_flag(cell: str, decimal: str) -> str:
    """A number, or 1 or 0 for the words that stand for them."""
    return f"""coalesce({as_number(cell, decimal)},
        CASE WHEN {among(f"lower({cell})", YES)} THEN 1
            WHEN {among(f"lower({cell})", NO)} THEN 0 END)"""


def is_unreadable(cell: str, parsed: str, nulls: Iterable[str]) -> str:
    """Whether a cell gave no number or time, though it does not say that it has none."""
    return f"""CASE WHEN {parsed} IS NULL AND {cell} IS NOT NULL
        THEN NOT ({among(f"lower({cell})", NO_NUMBER)} OR {among(cell, nulls)}) ELSE false END"""


def as_list(cell: str, separator: str) -> str:
    """A JSON or Parquet list, or delimited text with or without brackets. Null if empty."""
    return f"""CASE WHEN {cell} = '[]' THEN NULL
        WHEN prefix({cell}, '[') AND json_valid({cell}) THEN json_extract_string({cell}, '$[*]')
        WHEN {cell} LIKE '[%]' THEN list_transform(
            string_split({cell}[2:-2], {literal(separator)}), lambda part: trim(part, ' ''"'))
        ELSE string_split({cell}, {literal(separator)}) END"""
