"""Packing the user's Python modules that a problem imports, for a node that may not have them."""

import ast
import importlib.util
import sys
from collections import defaultdict
from pathlib import Path

from ktui.bench.loading.user_code import is_users
from ktui.cluster.capture_shipping import in_mirror
from ktui.core.errors import InputError

MAX_MODULE_BYTES = 64 * 2**20
Modules = dict[str, dict[str, bytes]]
"""For each folder on the import path, its files by relative path."""


def pack_modules(problem_text: str) -> Modules:
    """Pack the modules that loading the problem imported, and those that its functions will import.

    The functions have not run yet, so their imports are read from the source.
    """
    packed: Modules = defaultdict(dict)
    packed_bytes = 0
    waiting = {name.partition(".")[0] for name in list(sys.modules)}
    waiting |= _imported_packages(problem_text)
    done = {"__main__"}
    waiting -= done
    while waiting:
        name = waiting.pop()
        done.add(name)
        for import_folder, file in _source_files(name):
            packed_bytes += file.stat().st_size
            _check_size(packed_bytes, name, file)
            source = file.read_bytes()
            packed[str(import_folder)][str(file.relative_to(import_folder))] = source
            waiting |= _imported_packages(source) - done
    return dict(packed)


def _check_size(packed_bytes: int, package: str, file: Path) -> None:
    if packed_bytes > MAX_MODULE_BYTES:
        raise InputError(
            f"The Python modules that the problem imports pass {MAX_MODULE_BYTES // 2**20} MiB at "
            f"{file}, the limit for sending to a cluster. Install {package} on every node instead."
        )


def _source_files(name: str) -> list[tuple[Path, Path]]:
    """The import folder and the path of each source file of a top-level module or package.

    An installed package has none, since it is not sent.
    """
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    is_package = spec.submodule_search_locations is not None
    origin = spec.origin or ""
    if not is_package and origin.endswith(".py") and is_users(origin):
        return [(Path(origin).parent, Path(origin))]
    files = []
    for package_folder in map(Path, spec.submodule_search_locations or []):
        if is_users(f"{package_folder}/"):
            sources = filter(Path.is_file, sorted(package_folder.rglob("*.py")))
            files += [(package_folder.parent, file) for file in sources]
    return files


def _imported_packages(source: str | bytes) -> set[str]:
    """The top-level names that the absolute imports in `source` ask for."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return set()
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def unpack_modules(modules: Modules, mirror: Path, always: bool = False) -> list[str]:
    """Unpack the modules in a node's mirror, and return the folders to import from.

    Where the node has the same files at the same paths, those are used, since their data files lie
    there. A capture that was sent looks for its modules beside it, and needs them `always`.
    """
    import_path = []
    for import_folder, files in modules.items():
        in_place = [_has_content(Path(import_folder, name), data) for name, data in files.items()]
        if all(in_place) and not always:
            import_path.append(import_folder)
            continue
        copy = in_mirror(mirror, import_folder)
        import_path.insert(0, str(copy))
        for name, data in files.items():
            if not _has_content(copy / name, data):  # Another problem's runner may be reading it.
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                (copy / name).write_bytes(data)
    return import_path


def originals(modules: Modules, mirror: Path) -> dict[str, str]:
    """For each copy that `unpack_modules` may make, the path that it was packed from."""
    original_of = {}
    for import_folder, files in modules.items():
        for name in files:
            original = str(Path(import_folder, name))
            original_of[str(in_mirror(mirror, original))] = original
    return original_of


def _has_content(file: Path, data: bytes) -> bool:
    try:
        return file.read_bytes() == data
    except OSError:
        return False
