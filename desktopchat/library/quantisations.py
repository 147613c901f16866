"""Quantisations as publishers write them in file names."""

import re

QUANTISATION = re.compile(
    r"(?<![a-z0-9])((?:UD-)?[IT]?Q\d(?:_[A-Z0-9]{1,3}){0,3}|B?FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?|FP8)(?![a-z0-9])", re.I
)
_USUAL_BITS = 4


def quantisation_in(name: str) -> str:
    found: list[str] = QUANTISATION.findall(name)
    return found[-1].upper() if found else ""


def plain_spelling(quantisation: str) -> str:
    """The same for every way to write one: UD-Q4_K_XL and Q4_K_XL, or fp16 and F16."""
    return re.sub(r"^UD-|_MOE$|(?<=^F)P(?=16|32)", "", quantisation.upper())


def bits_of(quantisation: str) -> int:
    """Roughly how many one weight takes."""
    digits = re.search(r"\d+", quantisation)
    return max(int(digits[0]), 1) if digits else _USUAL_BITS


def quality_of(quantisation: str) -> str:
    if not quantisation:
        return ""
    grades = ((16, "Uncompressed"), (8, "Full quality"), (5, "High quality"), (4, "Good quality"), (3, "Lower quality"))
    return next((grade for bits, grade in grades if bits_of(quantisation) >= bits), "Low quality")
