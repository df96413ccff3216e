"""What a phone's name says about its sound, and TIMIT's sets of phones."""

import re
import unicodedata
from functools import cache

PAUSE_NAME = re.compile(r"\W*(sil|silence|sp|pau|pause|h#|<p:?>|<eps>|#|_)\W*", re.IGNORECASE)
PAUSE, SIBILANT, VOWEL, OTHER = range(4)  # the broad phonetic classes
_VOWEL = re.compile("[aeiou@æøœɐ-ɒɔɘ-ɞɤɨɪɯɵʉʊʌʏ]", re.IGNORECASE)
_SIBILANT = re.compile("[szɕʂʃʐʑʒ]", re.IGNORECASE)
# Letters of other scripts, which may stand for phones, are classified by their Unicode names.
_VOWEL_NAME = re.compile(
    r"VOWEL|SARA|(LETTER|GANA|KANA) (Y?[AEIOU]+|Y?EO|YERU|YI|ALPHA|EPSILON|ETA|IOTA|OMICRON"
    r"|UPSILON|OMEGA)$|ARABIC (FATHA|DAMMA|KASRA|LETTER ALEF)"
)
_SIBILANT_NAME = re.compile(
    r"LETTER (ES|[SZ]H?[AE]|SSA|SHCHA|SIGMA|ZETA|SH?EEN|SHIN|SAMEKH|SIOS)$|CHARACTER SO "
)
_STRESS_AND_TONE = re.compile(
    '[0-9¹²³⁰-⁹\u02c8\u02cc\u02e5-\u02e9\u0300-\u0302\u0304\u030b\u030f\u1dc4-\u1dc9"]'
    "|(?<=[aeiouæøœɐ-ɒɔɘ-ɞɤɨɪɯɵʉʊʌʏ])\u030c"  # On a consonant, a caron is not a tone mark.
)

# Lee and Hon (1989) fold the 61 transcribed phones to 48 for learning, and to 39 for scoring.
_PHONES_39 = """aa ae ah aw ay b ch d dh dx eh er ey f g hh ih iy jh k
    l m n ng ow oy p r s sh sil t th uh uw v w y z"""
PHONES_39 = tuple(_PHONES_39.split())
FOLD_48_TO_39 = {"ao": "aa", "ax": "ah", "ix": "ih", "el": "l", "en": "n", "zh": "sh"}
FOLD_48_TO_39 |= dict.fromkeys(("cl", "vcl", "epi"), "sil")
PHONES_48 = tuple(sorted({*PHONES_39, *FOLD_48_TO_39}))
FOLD_61_TO_48 = (
    {phone: phone for phone in PHONES_48 if phone not in ("cl", "vcl", "sil")}
    | {"ax-h": "ax", "axr": "er", "em": "m", "eng": "ng", "hv": "hh", "nx": "n", "ux": "uw"}
    | dict.fromkeys(("bcl", "dcl", "gcl"), "vcl")
    | dict.fromkeys(("pcl", "tcl", "kcl"), "cl")
    | dict.fromkeys(("h#", "pau"), "sil")
)
PHONES_61 = tuple(sorted([*FOLD_61_TO_48, "q"]))  # The glottal stop q belongs to no class.


def strip_stress_and_tone(phone: str) -> str:
    """Remove the marks of stress and tone, which MFCCs barely reflect."""
    return _STRESS_AND_TONE.sub("", unicodedata.normalize("NFD", phone)) or phone


@cache
def classify_phone(phone: str) -> int:
    """Infer the broad class of a phone, other than a pause, from its name."""
    base = strip_stress_and_tone(phone)
    if not (name := unicodedata.name(base[0], "")).startswith("LATIN"):
        if _VOWEL_NAME.search(name):
            return VOWEL
        if _SIBILANT_NAME.search(name):
            return SIBILANT
    return SIBILANT if _SIBILANT.match(base) else VOWEL if _VOWEL.match(base) else OTHER
