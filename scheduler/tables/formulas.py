"""Text that a spreadsheet would run as a formula, and the apostrophe that keeps it text."""

import re

# Text that already starts with apostrophes gets one more, so that taking one off always restores it.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])")


def looks_like_formula(text: str) -> bool:
    return bool(_FORMULA.match(text))


def guard(text: str) -> str:
    return f"'{text}" if looks_like_formula(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and looks_like_formula(text) else text
