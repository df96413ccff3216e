"""Generate the inputs in tests/data/v4/inputs: a table of orders, and a language of tones.

    python -m tests.promises.recorded_inputs

The files are committed, because the stored answers belong to exactly these bytes.
"""

import numpy as np
import pandas as pd
import soundfile

from tests.helpers import DATA

TOPICS = {
    "billing": "invoice charge refund payment twice price",
    "delivery": "parcel courier late address tracking door",
    "repair": "broken screen battery noise cracked warranty",
}
FILLERS = "my the is please again today"
RATE = 16000
PITCHES = {"A": 300, "I": 650, "O": 1100, "M": 1800, "K": 2900}
WORDS = ("mako", "kima", "oma", "ki", "amik", "moki")
UNLISTED_WORD = "komi"


def orders(n_rows, rng):
    """Rows with two numbers, a category, a date and a text, which all depend on the class."""
    kinds = np.arange(n_rows) % len(TOPICS)
    topics = [words.split() for words in TOPICS.values()]
    texts = [[*rng.choice(topics[kind], 3), *rng.choice(FILLERS.split(), 3)] for kind in kinds]
    days = rng.integers(0, 200, n_rows) + 50 * kinds
    return pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "price": rng.normal(20 + 4 * kinds, 3).round(2),
            "weight": rng.normal(kinds == 1, 0.5).round(3),
            "shop": np.array(["north", "south", "web"])[(kinds + rng.integers(0, 2, n_rows)) % 3],
            "day": np.datetime64("2020-01-01") + days,
            "message": [" ".join(rng.permutation(words)) for words in texts],
            "kind": np.array(list(TOPICS))[kinds],
        }
    )


def write_recording(path, words, shift, rng, *, text, labels):
    """Write a tone for each letter. `shift` scales the pitches, which makes a speaker."""
    phones = ["sil", *"".join(words).upper(), "sil"]
    lengths = rng.integers(7, 12, len(phones)) * RATE // 100
    tones = [
        np.sin(2 * np.pi * shift * PITCHES.get(phone, 0) * np.arange(length) / RATE)
        for phone, length in zip(phones, lengths, strict=True)
    ]
    samples = 100 * np.concatenate(tones) + rng.normal(0, 2, lengths.sum())
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path.with_suffix(".flac"), samples.round().astype(np.int16), RATE)
    if text:
        path.with_suffix(".txt").write_text(" ".join(words) + "\n")
    if labels:
        ends = lengths.cumsum()
        rows = zip(ends - lengths, ends, phones, strict=True)
        path.with_suffix(".phn").write_text("".join(f"{a} {b} {phone}\n" for a, b, phone in rows))


def sentence(rng):
    """Three words, such that no phone follows itself."""
    while True:
        words = rng.choice(WORDS, 3, replace=False).tolist()
        if words[0][-1] != words[1][0] and words[1][-1] != words[2][0]:
            return words


def generate(folder):
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    table = orders(102, rng)
    table.loc[60:89, "kind"] = ""
    table[:90].to_csv(folder / "orders.csv", index=False)
    table[90:].drop(columns="kind").to_csv(folder / "new_orders.csv", index=False)
    numbers = table[["id", "price", "weight", "shop", "kind"]]
    numbers[:90].to_csv(folder / "prices.csv", index=False)
    numbers[90:].drop(columns="kind").to_csv(folder / "new_prices.csv", index=False)

    entries = (f"{word} {' '.join(word.upper())}\n" for word in WORDS)
    (folder / "words.dict").write_text("".join(entries))
    for speaker, shift in {"ann": 1.0, "bob": 0.96}.items():
        for number in range(4):
            path = folder / "train" / speaker / f"{speaker}{number}"
            has = {"text": (speaker, number) != ("bob", 3), "labels": number < 2}
            write_recording(path, sentence(rng), shift, rng, **has)
    new = folder / "new" / "cat"
    words = ["oma", UNLISTED_WORD, "mako"]
    write_recording(new / "written", words, 1.03, rng, text=True, labels=False)
    write_recording(new / "bare", sentence(rng), 1.03, rng, text=False, labels=False)


if __name__ == "__main__":
    generate(DATA / "v4" / "inputs")
