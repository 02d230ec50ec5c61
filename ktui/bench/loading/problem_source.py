"""Loading problem files, and serialising a problem so that other processes load the same one."""

import dataclasses
import io
import linecache
import pickle
import sys
import types
from pathlib import Path

import numpy as np
from msgspec import Struct

from ktui.bench.inputs.arrays import Slot
from ktui.bench.loading import imported_libraries
from ktui.bench.loading.user_code import PROBLEM_MODULE, is_users, users_fault
from ktui.core.errors import InputError
from ktui.core.problem.problem import Problem
from ktui.core.problem.recording import NO_COLUMNS, Columns
from ktui.formats.files import read_python


class ProblemSource(Struct, frozen=True):
    """A problem as the search first saw it, in a form that can be sent to another process."""

    path: str = ""
    text: str = ""
    """The text of a Python problem file. Each process runs it, as not all of it can be pickled."""
    pickled: bytes = b""
    """Any other problem, pickled. It only ever travels over a private pipe."""
    import_path: list[str] = []
    """Folders to add to `sys.path`, in which the problem's modules are found."""

    @imported_libraries.noting()
    def load(self) -> Problem:
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        if not self.pickled:
            return _run_problem_file(Path(self.path), self.text)
        with users_fault("Sending the problem to its runner"):
            problem: Problem = pickle.loads(self.pickled)
        return problem


def read_problem(path: Path, columns: Columns = NO_COLUMNS) -> tuple[Problem, ProblemSource]:
    """Open a problem file of any kind: Python, T1 or a recording."""
    path = path.expanduser().absolute()
    if not path.is_file():
        raise InputError(f"There is no file {path}. `ktui init` writes a problem to start from.")
    if path.suffix.lower() != ".py":
        from ktui.formats.load_problem import read_data_problem

        problem = _with_name_and_folder(read_data_problem(path, columns), path)
        return problem, source_of(problem, str(path))
    source = ProblemSource(str(path), read_python(path))
    return source.load(), source


def _run_problem_file(path: Path, text: str) -> Problem:
    module = types.ModuleType(PROBLEM_MODULE)
    module.__file__ = str(path)
    sys.modules[PROBLEM_MODULE] = module
    # Tracebacks and Triton read source through linecache, and must see this text even after the
    # file is edited.
    linecache.cache[str(path)] = (len(text), None, text.splitlines(keepends=True), str(path))
    if str(path.parent) not in sys.path:
        # Last, so that a problem named select.py or triton.py hides no library.
        sys.path.append(str(path.parent))
    with users_fault(path.name):
        exec(compile(text, str(path), "exec"), vars(module))
    problem = _problem_in(vars(module))
    if not isinstance(problem, Problem):
        raise InputError(
            f"{path.name} must set `problem = ktui.Problem(...)`; `ktui init` writes an example."
        )
    return _with_name_and_folder(problem, path)


def _problem_in(namespace: dict[str, object]) -> object:
    """The variable `problem`, or else the only Problem that the file made."""
    if "problem" in namespace:
        return namespace["problem"]
    problems = [value for value in namespace.values() if isinstance(value, Problem)]
    if len(problems) == 1:
        return problems[0]
    return None


def _with_name_and_folder(problem: Problem, path: Path) -> Problem:
    name = problem.name or path.stem
    folder = problem.folder or path.parent
    return dataclasses.replace(problem, name=name, folder=folder)


def source_of(problem: Problem, path: str = "") -> ProblemSource:
    """Pickle a problem that has no Python file of its own."""
    import cloudpickle

    # A fresh copy leaves cached properties behind.
    problem = dataclasses.replace(problem, folder=problem.folder or Path.cwd())
    unimportable = [module for module in _modules_of(problem) if not _is_importable(module)]
    for module in unimportable:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickled = _pickle(problem)
    except Exception as error:
        raise InputError(
            f"The problem cannot be sent to another process ({error}). Put it in a file."
        ) from None
    finally:
        for module in unimportable:
            cloudpickle.unregister_pickle_by_value(module)
    import_path = [str(Path(folder).absolute()) for folder in sys.path]
    return ProblemSource(path, pickled=pickled, import_path=import_path)


def _pickle(problem: Problem) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> object:
            """Keep a view's strides. NumPy would pack it, which would change a ktui.Strided."""
            if type(value) is np.ndarray and not value.flags.forc and not value.dtype.hasobject:
                slot = Slot.holding("input", value, keep_strides=True)
                return np.ndarray, (slot.shape, slot.dtype, slot.memory, slot.origin, slot.strides)
            return super().reducer_override(value)

    stream = io.BytesIO()
    Pickler(stream).dump(problem)
    return stream.getvalue()


def _modules_of(problem: Problem) -> set[types.ModuleType]:
    """The modules that define the problem's functions."""
    functions = [problem.args, problem.reference, problem.verify]
    for holder in [problem.baseline, *problem.launches]:
        functions.append(getattr(holder, "function", holder))
    names = {getattr(function, "__module__", "") for function in functions}
    return {sys.modules[name] for name in names if name in sys.modules}


def _is_importable(module: types.ModuleType) -> bool:
    """False for a module of the user's whose file is not where `import` would look for it."""
    file = getattr(module, "__file__", None)
    if not file or not is_users(file):
        return True
    stem = module.__name__.replace(".", "/")
    for folder in sys.path:
        for candidate in (Path(folder, f"{stem}.py"), Path(folder, stem, "__init__.py")):
            if candidate.is_file() and candidate.samefile(file):
                return True
    return False
