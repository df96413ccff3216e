"""The command on Windows: backslashes in paths, and a console without IPA letters."""

from pathlib import Path, PureWindowsPath

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from measureprop.app.config.arguments import quote_override
from measureprop.app.tracking.store_location import to_database_path, to_uri
from tests.commands import fresh_command

PATHS = [
    *(r"\\server\share\rec", r"\\server\données", r"\\?\C:\long", r"\\host\c$\my rec (1)"),
    *(r"C:\Users\a\data.csv", "C:\\rec\\", r"C:\a\ b", r"C:\a\=b", r"C:\a\(old)\b", r"C:\it's"),
    *(".\\my rec\\", r"..\[x]\b", r"data\new\table.csv"),
]


def parse(argument, is_sweep=False):
    return OverridesParser.create().parse_override(quote_override(argument, is_sweep=is_sweep))


@pytest.mark.parametrize("path", PATHS)
def test_a_path_reaches_the_settings_unchanged(settings, path):
    chosen = settings("dataset=table", f"dataset.path={path}", f"cache_dir={path}")
    assert chosen.source.path == chosen.options.cache_dir == path
    assert parse(f"+method.weights={path}").value() == path


@pytest.mark.parametrize("path", PATHS)
def test_a_path_survives_a_sweep_and_a_list(path):
    sweep = parse(f"dataset.root=first,{path},last", is_sweep=True)
    jobs = [parse(f"dataset.root={value}").value() for value in sweep.sweep_string_iterator()]
    assert jobs == parse(f"+method.files=[first,{path},last]").value() == ["first", path, "last"]


def test_hydras_own_quotes_and_escapes_still_work():
    assert parse(r"dataset.path='\\server\share\a,b'").value() == r"\\server\share\a,b"
    assert parse(r"dataset.path=rows\ \(1\).csv").value() == "rows (1).csv"


@pytest.mark.parametrize("folder", [r"C:\Users\a b\50%", r"\\server\share\données"])
def test_the_stores_uri_converts_back_to_its_path(folder):
    database = PureWindowsPath(folder, "mlflow.db")
    assert to_database_path(to_uri(database)) == Path(database.as_posix())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status"),
    [([], 0), (["-m", "seed=0,1"], 0), (["--cfg", "job"], 0), (["dataset.id_columns=[ʒ]"], 2)],
    ids=["summary", "sweep", "settings", "error"],
)
def test_a_character_that_the_console_cannot_encode_is_escaped(
    tmp_path, monkeypatch, arguments, status
):
    rows = [f"{i + 100 * (i % 2)},{'ʃə'[i % 2] * (i < 30)}\n" for i in range(40)]
    (tmp_path / "ʃ.csv").write_text("".join(["x,ʃ\n", *rows]), "utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    table = ["dataset=table", "dataset.path=ʃ.csv", "dataset.label_column=ʃ", "method=sq_loss"]
    done = fresh_command(*arguments, *table, cwd=tmp_path, encoding="cp1252")
    assert done.returncode == status and "Traceback" not in done.stderr, done
    assert r"\u0283" in done.stdout + done.stderr
