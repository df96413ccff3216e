"""What a release offers to programs and to the command line, as plain data."""

import inspect
from importlib import import_module

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from measureprop.app import CONFIG_DIR

PACKAGES = ("", ".estimators", ".graph", ".propagation", ".speech", ".features")
GROUPS = ("dataset", "features", "graph", "method", "tune")
# Their constructors take internal types.
MADE_BY_THE_LIBRARY = (
    "Graph",
    "Solution",
    "MeasureSolution",
)


def parameters(function):
    signature = inspect.signature(function)
    return [
        str(parameter.replace(annotation=parameter.empty)) + mark(parameter)
        for parameter in signature.parameters.values()
    ]


def mark(parameter):
    return " (keyword)" if parameter.kind == parameter.KEYWORD_ONLY else ""


def class_members(kind):
    """Each public member that measureprop defines, with its parameters if it is a method."""
    members = {}
    for base in kind.__mro__:
        if not base.__module__.startswith("measureprop"):
            continue
        for name in [*vars(base), *getattr(base, "__dataclass_fields__", ())]:
            if name == "__init__" and kind.__name__ in MADE_BY_THE_LIBRARY:
                continue
            if (name.startswith("_") and name != "__init__") or name.endswith("_request"):
                continue
            member = getattr(kind, name, None)
            members[name] = parameters(member) if callable(member) else []
    return members


def signatures():
    found = {}
    for package in PACKAGES:
        module = import_module(f"measureprop{package}")
        for name in module.__all__:
            exported = getattr(module, name)
            path = f"{module.__name__}:{name}"
            found[path] = [] if inspect.isclass(exported) else parameters(exported)
            if inspect.isclass(exported):
                found |= {
                    f"{path}.{member}": listed for member, listed in class_members(exported).items()
                }
    return found


def flattened(node, prefix=""):
    flat = {}
    for name, value in node.items():
        if isinstance(value, dict) and value:
            flat |= flattened(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def keys_of(choice):
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return flattened(OmegaConf.to_container(compose("config", choice.split()), resolve=True))


def command_line():
    """The default keys and values, and for each choice of a group those that it adds or changes."""
    defaults = keys_of("")
    found = {"": defaults}
    for group in GROUPS:
        for path in sorted((CONFIG_DIR / group).glob("*.yaml")):
            choice = f"{group}={path.stem}"
            keys = keys_of(choice)
            found[choice] = {
                key: value
                for key, value in keys.items()
                if key.startswith(group) or defaults.get(key, ...) != value
            }
    return found
