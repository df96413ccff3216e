"""The usual names of pauses, and TIMIT's phones."""

import re

PAUSE_NAME = re.compile(r"\W*(sil|silence|sp|pau|pause|h#|<p:?>|<eps>|#|_)\W*", re.IGNORECASE)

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
