"""The examples and commands of the manual run: today's, and those of the releases."""

import doctest
import json
import re
import shlex
import shutil
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons

from docs.api_page import list_public_names
from tests.commands import command
from tests.helpers import DATA, ROOT, SAMPLE, V1, code_blocks

PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUALS = {
    "today": {page.relative_to(ROOT).as_posix(): code_blocks(page) for page in PAGES},
    **{
        path.parent.name: json.loads(path.read_text("utf-8"))
        for path in sorted(DATA.glob("v*/manual.json"))
    },
}
FILE_NAME = re.compile(r"# (lab/\S+)\n")
COMMAND = re.compile(r"^(?:measureprop|python run\.py) (.*)", re.MULTILINE)
PYTHON_LINE = re.compile(r"^(>>> |from [\w.]+ import |import \w)", re.MULTILINE)
# These need a corpus, a download or a GPU. Other tests use stand-ins, so they are only composed.
ONLY_COMPOSED = ("dataset=librispeech", "dataset=switchboard", "features=whisper", "device=cuda")
# These replacements make the commands run fewer repetitions.
SHORTER = {
    "seed=0,1,2": "seed=0",
    "n_trials=20": "n_trials=2",
    "study=columns": "study=columns study.seeds=1",
}


def collect_distinct(extract):
    """Return what `extract` finds on each page. Content that several manuals share counts once."""
    found = {}
    for manual, pages in MANUALS.items():
        for page, blocks in pages.items():
            if content := extract(blocks):
                marks = () if manual == "today" else pytest.mark.slow
                found.setdefault(content, pytest.param(content, id=f"{manual} {page}", marks=marks))
    return list(found.values())


def extract_program(blocks):
    """Join a page's Python examples, leaving out the blocks that show the content of a file."""
    return "".join(text for kind, text in blocks if kind == "python" and not FILE_NAME.match(text))


@pytest.fixture
def in_folder_with_corpus(tmp_path, monkeypatch):
    """Change to a folder with the recordings and the dictionary that the examples name."""
    shutil.copytree(DATA / "v4/inputs/train", tmp_path / "recordings")
    shutil.copy(DATA / "v4/inputs/words.dict", tmp_path / "english.dict")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("in_folder_with_corpus")
@pytest.mark.parametrize("program", collect_distinct(extract_program))
def test_the_python_examples_run(program):
    assert "measureprop" in program
    exec(program, {})


@pytest.mark.usefixtures("in_folder_with_corpus")
def test_the_released_example_of_transcripts_runs(tmp_path, capsys):
    """That manual fenced it as `py`, so the test above doesn't find it."""
    ((_, program),) = MANUALS["v4"]["docs/transcripts.md"]
    exec(program, {})
    assert "mako" in capsys.readouterr().out and list(tmp_path.glob("out/*/*.TextGrid"))


@pytest.mark.parametrize("page", MANUALS["today"])
def test_all_python_in_the_manual_is_fenced_so_that_it_runs(page):
    others = [(kind, text) for kind, text in MANUALS["today"][page] if kind != "python"]
    assert not [text for kind, text in others if kind.startswith("py") or PYTHON_LINE.search(text)]


def extract_commands(blocks):
    """Return the files that a page shows, and its command lines."""
    files = tuple((found[1], text) for _, text in blocks if (found := FILE_NAME.match(text)))
    lines = tuple(line for _, text in blocks for line in COMMAND.findall(text))
    return lines and (files, lines)


@pytest.fixture
def user_folder(tmp_path):
    """A folder with a small stand-in for each file that the manual names."""
    for name, tones in {"recordings": "train", "DIR": "train", "NEW": "new"}.items():
        shutil.copytree(V1 / "inputs" / tones, tmp_path / name)
    for speaker in SAMPLE.glob("dr*"):
        (tmp_path / "timit" / speaker.name).mkdir(parents=True)
        for path in sorted(speaker.glob("si*"))[:2]:
            shutil.copy(path, tmp_path / "timit" / speaker.name)
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    X, y = make_moons(100, noise=0.05, random_state=0)
    y[5:] = -1
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    labels = np.array(["a", "b", ""])[y]
    table = pd.DataFrame(X, columns=["u", "v"]).assign(kind=labels, species=labels)
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.rename(columns={"kind": "target"}).iloc[:, :3].to_csv(tmp_path / "wines.csv", index=False)
    (tmp_path / "lab" / "method").mkdir(parents=True)
    forest = next(text for _, text in MANUALS["today"]["docs/extending.md"] if "forest" in text)
    (tmp_path / "lab" / "method" / "forest.yaml").write_text(forest)
    return tmp_path


@pytest.mark.parametrize("page", collect_distinct(extract_commands))
@pytest.mark.slow
def test_the_commands_run(page, user_folder, settings):
    files, lines = page
    for name, text in files:
        (user_folder / name).parent.mkdir(exist_ok=True)
        (user_folder / name).write_text(text)

    def run(*arguments):
        environment = {"TIMIT_ROOT": str(user_folder / "timit")}
        outcome = command(*arguments, cwd=user_folder, env=environment)
        assert outcome.returncode == 0, outcome

    for line in lines:
        for full, short in SHORTER.items():
            line = line.replace(full, short)
        arguments = shlex.split(line, comments=True)
        if set(arguments) & set(ONLY_COMPOSED):
            assert settings(*arguments).source
            continue
        if "optuna" in line and not find_spec("optuna"):
            continue
        if line.startswith("repeat="):
            run("dataset=moons", "hydra.run.dir=results/runs/FOLDER")
        run(*arguments)


WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_the_docstrings_run(module, monkeypatch):
    monkeypatch.chdir(ROOT)
    outcome = doctest.testmod(import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert outcome.attempted and not outcome.failed


def has_example_that_runs(public):
    """Return whether the test above runs an example in this object's own docstring."""
    examples = doctest.DocTestParser().get_examples(public.__doc__ or "")
    is_skipped = [example.options.get(doctest.SKIP, False) for example in examples]
    return public.__module__ in WITH_EXAMPLES and not all(is_skipped)


def test_every_name_in_the_api_reference_has_an_example_that_runs():
    public = {
        name: found for names in list_public_names().values() for name, found in names.items()
    }
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(public)
    assert not [name for name in listed if not has_example_that_runs(public[name])]
