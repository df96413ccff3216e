"""A deprecated call of ours fails the tests, in their own process and in any that they start."""

import subprocess
import sys

import pytest

WARN = "import warnings; warnings.warn_explicit('old', {}, 'file.py', 1, module='{}')"
ERRORS = [("DeprecationWarning", "measureprop.core.rows"), ("FutureWarning", "sklearn.base")]


def stderr_and_status(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    return done.stderr, done.returncode


@pytest.mark.parametrize(("category", "module"), ERRORS)
def test_a_deprecation_is_an_error(category, module):
    with pytest.raises(Warning, match="old"):
        exec(WARN.format(category, module))
    stderr, status = stderr_and_status(WARN.format(category, module))
    assert f"{category}: old" in stderr and status == 1


def test_a_deprecation_between_two_other_libraries_is_no_error():
    assert stderr_and_status(WARN.format("DeprecationWarning", "mlflow.store")) == ("", 0)
