"""The choice of features, as a Labeller holds it and a saved model records it."""

import uuid
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from measureprop.features.recipes import FrameFeatures, FunctionFeatures, Mfcc, Plp
from measureprop.features.wav2vec2 import Wav2Vec2
from measureprop.features.whisper import Whisper
from measureprop.utils.checks import InputError

RECIPES: dict[str, type[FrameFeatures]] = {
    f"{kind.__module__}.{kind.__name__}": kind for kind in (Mfcc, Plp, Wav2Vec2, Whisper)
}
# A key that a configuration or a saved model omits takes the base class's default, and not that of
# the recipe's own class.
BASE_RECIPE_DEFAULTS = asdict(FrameFeatures())


@dataclass(frozen=True)
class Features:
    """A recipe for speech features with its description, or a transformer of rows."""

    recipe: FrameFeatures | None = None  # None unless the data is speech
    settings: dict[str, Any] = field(default_factory=lambda: {"name": "none"})  # as they are saved
    code: str | None = None  # a hash of the recipe's source code, if that is the user's
    transformer: Any = None  # an unfitted scikit-learn transformer, for a table or an array

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Build one of our own recipes. A saved model never chooses other code to run."""
        target = settings.get("_target_")
        if target is None:
            return cls()
        if target not in RECIPES:
            raise InputError(
                f"The model was fitted on features of your own ({target}). Pass the same ones to "
                "Labeller.load, as features=."
            )
        own = {name: value for name, value in settings.items() if name not in ("name", "_target_")}
        return cls(RECIPES[target](**(BASE_RECIPE_DEFAULTS | own)), settings)

    @classmethod
    def from_recipe(cls, recipe: Any) -> Self:
        """Describe a recipe, a function from samples to frames, or a transformer of rows."""
        if isinstance(recipe, cls):
            return recipe
        if hasattr(recipe, "fit") and (isinstance(recipe, type) or not callable(recipe)):
            return cls.from_transformer(recipe)
        if callable(recipe):
            recipe = FunctionFeatures(function=recipe)
        if not isinstance(recipe, FrameFeatures):
            raise InputError(
                f"features must be a name, a recipe, a function or a transformer; got {recipe!r}."
            )
        code = recipe.function if isinstance(recipe, FunctionFeatures) else type(recipe)
        target = f"{code.__module__}.{getattr(code, '__name__', type(code).__name__)}"
        is_ours = target in RECIPES
        names = [part.name for part in fields(recipe if is_ours else FrameFeatures)]
        names += ["frame_step"] * isinstance(recipe, FunctionFeatures)
        settings = {"name": target.rpartition(".")[2].lower(), "_target_": target}
        return cls(recipe, settings | {name: getattr(recipe, name) for name in names})

    @classmethod
    def from_transformer(cls, transformer: Any) -> Self:
        if isinstance(transformer, type):
            raise InputError(f"features must be an instance, such as {transformer.__name__}().")
        transforms = hasattr(transformer, "transform") or hasattr(transformer, "fit_transform")
        if not transforms or not hasattr(transformer, "fit"):
            name = type(transformer).__name__
            raise InputError(f"Features for rows need fit and transform, but {name} lacks one.")
        return cls(transformer=transformer)

    def cache_key(self) -> str | None:
        """Return a key for a user's code. Without a hash it is random, so nothing is reused."""
        is_our_class = self.recipe is None or self.recipe.__module__.startswith("measureprop.")
        is_ours = is_our_class and not isinstance(self.recipe, FunctionFeatures)
        return self.code or (None if is_ours else uuid.uuid4().hex)
