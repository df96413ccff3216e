"""Storing a user's own scikit-learn classifier or transformer with skops, which needs no pickle."""

import io
import json
import re
import zipfile
from contextlib import suppress

import numpy as np
import sklearn

from measureprop.utils.checks import InputError

TRUSTED_PACKAGES = ("sklearn.", "numpy.", "scipy.sparse.")
SCHEMA = "schema.json"  # the file in an archive that describes its objects
SAVED_VERSION = re.compile(r'"_sklearn_version":\s*\{[^}]*"content":\s*"\\"([^\\]+)')


def _check_types(archive: bytes) -> list[str]:
    """Return the types that skops needs us to trust. Refuse others, which could run any code."""
    import skops.io  # slow to import

    types = skops.io.get_untrusted_types(data=archive)
    unknown = [name for name in types if not name.startswith(TRUSTED_PACKAGES)]
    if unknown:
        raise InputError(
            f"A saved model can't hold {', '.join(unknown)}: it holds no code, and so no "
            "classifiers or transformers but measureprop's and scikit-learn's."
        )
    return types


def dump_archive(classifier: object) -> bytes:
    """Serialise a scikit-learn classifier. Raises `InputError` if it would not load again."""
    import skops.io
    from skops.io.exceptions import UnsupportedTypeException

    try:
        archive = skops.io.dumps(classifier)
    except (UnsupportedTypeException, TypeError, RecursionError) as error:
        raise InputError(
            f"A saved model can't hold {type(classifier).__name__}: {error}"
        ) from error
    _check_types(archive)
    return archive


def load_archive(archive: bytes) -> object:
    """Rebuild a classifier. On failure, the error names the scikit-learn version that saved it."""
    import skops.io

    types = _check_types(archive)
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        schema = files.read(SCHEMA).decode()
    found = SAVED_VERSION.search(schema)
    saved_with = found[1] if found else "of an unknown version"
    try:
        classifier = skops.io.loads(archive, trusted=types)
        if saved_with != sklearn.__version__ and hasattr(classifier, "n_features_in_"):
            # Another version's state often loads, and fails only when it is used.
            with suppress(ValueError):  # A ValueError only means that the test row is invalid.
                apply = getattr(classifier, "predict", None) or classifier.transform
                apply(np.zeros((1, classifier.n_features_in_)))
    except Exception as error:  # A class's own __setstate__ can raise anything.
        raise InputError(
            f"The model's {json.loads(schema)['__class__']} was saved with scikit-learn "
            f"{saved_with}, and doesn't work with the installed {sklearn.__version__} "
            f"({type(error).__name__}: {error}). Install the version that saved it, or fit the "
            "model again."
        ) from error
    return classifier
