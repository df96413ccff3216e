"""The 3,080 questions of BANKING77's test part, with three labels for each of its 77 intents and
default settings. Accuracy is in percent, over the other questions, as a mean of ten draws. The
defaults were chosen on other draws of the same questions, and on other texts. Logistic regression
has C = 100, and gets either our features or scikit-learn's TF-IDF of words and of 3 to 5
characters. The long tables are generated: each text joins halves of two questions of one intent,
and 1,000 are labelled. Their time is that of the whole command, from an empty cache."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union

from benchmarks.harness import Bench, Row, format_duration, numbers_row, run_command
from benchmarks.mnist import draw_labels, unlabelled_accuracy
from experiments.timing import timed
from measureprop import Labeller, Runtime
from measureprop.core.rows import Rows
from measureprop.tables import read_table

BANKING77 = Path(__file__).parents[1] / "data" / "banking77" / "test.csv"
COLUMNS = ("measureprop", "logistic regression on our features", "on scikit-learn's TF-IDF")


def logistic_accuracy(rows: Rows, y: np.ndarray, truth: np.ndarray) -> float:
    weights = np.full(len(y[y >= 0]), 100)  # This equals C=100 in every version of scikit-learn.
    model = LogisticRegression(max_iter=1000).fit(rows[y >= 0], y[y >= 0], sample_weight=weights)
    return unlabelled_accuracy(model.predict(rows), y, truth)


def measure_few_labels(bench: Bench, questions: pd.DataFrame, model: str | None) -> Row:
    truth, draws = pd.factorize(questions.category)[0], []
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    tfidf = make_union(TfidfVectorizer(sublinear_tf=True), characters).fit_transform(questions.text)
    for seed in range(1 if bench.quick else 10):
        y = draw_labels(truth, 3, seed)
        frame = questions.assign(category=pd.Series(truth).where(y >= 0))
        table = read_table(frame, label_column="category", text_model=model)
        labeller = Labeller(runtime=Runtime(cache_dir=bench.folder / "cache")).fit(table)
        ours = unlabelled_accuracy(labeller.predict().to_frame().prediction.to_numpy(), y, truth)
        features = [labeller.dataset_.rows] if model else [labeller.dataset_.rows, tfidf]
        draws.append([ours, *(logistic_accuracy(rows, y, truth) for rows in features)])
    means = 100 * np.mean(draws, axis=0)
    row = numbers_row(model or "TF-IDF", COLUMNS[: len(means)], means)
    return Row(row.what, dict.fromkeys(COLUMNS, "") | row.cells)


def measure_long_table(bench: Bench, questions: pd.DataFrame, n_rows: int) -> Row:
    rng, words = np.random.default_rng(0), questions.text.str.split()
    members = questions.groupby("category").indices
    first = rng.integers(len(questions), size=n_rows)
    truth = questions.category.to_numpy()[first]
    pairs = ((words[i], words[rng.choice(members[c])]) for i, c in zip(first, truth, strict=True))
    texts = [" ".join(a[: len(a) // 2 + 1] + b[len(b) // 2 :]) for a, b in pairs]
    is_given = np.arange(n_rows) < 1000
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        path = Path(name, "texts.csv")
        pd.DataFrame({"text": texts, "intent": np.where(is_given, truth, "")}).to_csv(path)
        data = ["dataset=table", f"dataset.path={path}", "dataset.label_column=intent"]
        time, (outcome, _) = timed(run_command, Path(name), *data)
    cells = {
        "time": format_duration(time),
        "peak memory": f"{outcome['metrics']['peak_memory_mb'] / 1000:.2f} GB",
        "method": outcome["chosen"]["method"],
    }
    return Row(f"{n_rows:,} generated texts", cells)


def measure(bench: Bench) -> Iterator[Row]:
    questions = pd.read_csv(BANKING77)
    for model in (None, "all-MiniLM-L6-v2"):
        yield measure_few_labels(bench, questions, model)
    for n_rows in (2000,) if bench.quick else (10_000, 100_000):
        yield measure_long_table(bench, questions, n_rows)
