"""A synthetic voice with a few vowels and fricatives, for corpora whose phones are known."""

import numpy as np
import soundfile
from scipy.signal import butter, sosfilt

RATE = 16_000
PHONE_SECONDS = 0.12
BANDS = {  # the centres of each sound's resonances, in Hz
    "a": (800, 1300),
    "e": (480, 2000),
    "i": (280, 2500),
    "o": (480, 850),
    "u": (280, 650),
    "f": (3800,),
    "s": (6200,),
    "x": (1700,),
}


class Voice:
    """Writes recordings in which each letter of a string is a sound, and a space is a pause."""

    def __init__(self, folder, seed=0):
        self.folder, self.rng = folder, np.random.default_rng(seed)
        folder.mkdir(parents=True, exist_ok=True)

    def _sound(self, letter):
        noise = self.rng.normal(size=round(PHONE_SECONDS * RATE))
        source = noise if letter in "fsx" else 0.1 * noise + 15 * (np.arange(len(noise)) % 125 == 0)
        filters = [
            butter(2, (0.88 * hz, 1.12 * hz), "band", fs=RATE, output="sos")
            for hz in BANDS.get(letter, ())
        ]
        return 3e-4 * noise + 0.1 * sum(sosfilt(own, source) for own in filters)

    def syllables(self, count, vowels="aeiu"):
        return "".join(self.rng.choice(list(own)) for own in ("fsx", vowels) * count)

    def say(self, name, sounds, text, *, is_labelled=False):
        sounds = f" {sounds} "
        soundfile.write(self.folder / f"{name}.wav", np.hstack([*map(self._sound, sounds)]), RATE)
        (self.folder / f"{name}.txt").write_text(text, "utf-8")
        if is_labelled:
            step = round(PHONE_SECONDS * RATE)
            lines = (
                f"{i * step} {(i + 1) * step} {s.strip() or 'sil'}" for i, s in enumerate(sounds)
            )
            (self.folder / f"{name}.phn").write_text("\n".join(lines), "utf-8")


def phones_in(predictions, name):
    table = predictions.to_frame()
    return " ".join(table.prediction[(table.recording == name) & (table.prediction != "sil")])
