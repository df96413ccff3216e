"""A run records the commit of the user's own repository beside ours."""

import json
import shutil
import subprocess

import pytest

from measureprop.app.tracking.record import find_commits
from measureprop.app.tracking.store import Store
from tests.commands import command

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("git"), reason="needs git")]


def git(folder, *arguments):
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *settings, *arguments], cwd=folder, text=True).strip()


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "study"
    (folder / "conf").mkdir(parents=True)
    (folder / "notes.txt").write_text("first")
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    return folder


def assert_recorded(results_dir, commit, n_records):
    ours = find_commits()["measureprop"]
    (path,) = results_dir.glob("runs/**/result.json")
    assert json.loads(path.read_text())["commits"] == {"measureprop": ours, "user": commit}
    tags = [record["tags"] for record in Store(results_dir).list_finished_records()]
    found = [(own["mlflow.source.git.commit"], own["user_commit"]) for own in tags]
    assert found == [(ours, commit)] * n_records


def test_a_sweep_records_the_commit_of_the_working_directory(repository, tmp_path):
    sweep = ["-m", "dataset=moons", "hydra.job.chdir=true", f"results_dir={tmp_path}/results"]
    assert command(*sweep, cwd=repository / "conf").returncode == 0
    assert_recorded(tmp_path / "results", git(repository, "rev-parse", "HEAD"), 2)


def test_a_run_records_the_commit_of_its_config_dir_as_dirty_after_an_edit(repository, tmp_path):
    (repository / "notes.txt").write_text("edited")
    assert command("--config-dir=study/conf", "dataset=moons", cwd=tmp_path).returncode == 0
    assert_recorded(tmp_path / "results", git(repository, "rev-parse", "HEAD") + "-dirty", 1)
