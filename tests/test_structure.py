"""The rules that keep the parts apart."""

import ast

from tests.helpers import ROOT

PACKAGE = ROOT / "src" / "measureprop"
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}
OF_OTHER_LIBRARIES = {
    "_asdict",
    "_fields",
    "_find_object_source",
    "_replace",
    "_exit",
    "_validate_params",
    "_safe_indexing",
}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def test_no_module_reads_anothers_private_names():
    found = []
    for path, tree in MODULES.items():
        own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        imported = {name.rpartition(".")[2] for name in imports(tree)} - OF_OTHER_LIBRARIES
        found += [(path, name) for name in imported if is_private(name)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and is_private(node.attr):
                is_own = ast.unparse(node.value) in ("self", "super()") or node.attr in own
                if not is_own and node.attr not in OF_OTHER_LIBRARIES:
                    found.append((path, node.attr))
    assert not found


def test_only_the_application_knows_its_libraries():
    theirs = ("measureprop.app", "hydra", "omegaconf", "mlflow", "rich", "matplotlib")
    library = {path: tree for path, tree in MODULES.items() if not path.startswith("app/")}
    assert not [
        path for path, tree in library.items() if any(n.startswith(theirs) for n in imports(tree))
    ]


def test_the_layout_and_the_stored_order_stay_inside():
    inside = ("graph/", "propagation/cpu/")
    words = {"Layout", "to_stored", "from_stored", "to_positions", "to_nodes"}
    for path, tree in MODULES.items():
        used = {getattr(node, "id", getattr(node, "attr", None)) for node in ast.walk(tree)}
        if any(name.startswith("measureprop.app.report.layout") for name in imports(tree)):
            used.discard("Layout")  # This is the layout of a study's table, not that of a graph.
        assert path.startswith(inside) or not used & words, path


# A folder imports only from itself and from those before it.
ORDER = """utils runtime core graph propagation deformed hmm estimators metrics model_selection
features workflow tables speech datasets storage labelling app""".split()  # noqa: SIM905


def test_the_folders_import_in_order():
    assert {path.partition("/")[0] for path in MODULES} == {*ORDER, "__init__.py"}
    wrong = []
    for path, tree in MODULES.items():
        if "/" in path:
            allowed = ORDER[: ORDER.index(path.partition("/")[0]) + 1]
            ours = [name.split(".") for name in imports(tree) if name.startswith("measureprop.")]
            wrong += [(path, parts) for parts in ours if parts[1] not in allowed]
    assert not wrong


def test_the_experiments_do_not_import_the_benchmarks():
    for path in (ROOT / "experiments").glob("*.py"):
        names = imports(ast.parse(path.read_text("utf-8")))
        assert not any(name.startswith("benchmarks") for name in names), path
