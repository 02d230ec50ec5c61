"""Calling a slow `args` once in a run, however many processes need its inputs."""

import time

import numpy as np

from ktui.bench.inputs import markers
from ktui.bench.inputs.arrays import Slot
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.inputs.shared_files import LEAST_WORK_S, SharedFiles, key_of
from ktui.bench.inputs.user_arguments import Arguments, make_arguments
from ktui.bench.loading.fingerprint import fingerprint
from ktui.bench.protocol import InputSpec
from ktui.core.problem.arguments import Alias, Output, Scratch, Value
from ktui.core.problem.problem import Problem
from ktui.core.problem.tensor_map import TensorMap

PLAIN_TYPES = (Slot, Alias, TensorMap, bool, int, float, str, type(None))


class SharedInputs:
    """Maps the inputs that another process has saved, or else makes and saves them."""

    def __init__(self, problem: Problem, files: SharedFiles) -> None:
        self._problem = problem
        self._files = files
        self._fingerprint_before_calls = ""

    def get(self, spec: InputSpec) -> HostInputs:
        if not self._files.is_enabled:
            return HostInputs(self._problem, spec)
        key = key_of("args", sorted(spec.fields.items()), spec.seed, spec.stress)
        arguments = self._files.load(key)
        if arguments is None:
            arguments = self._make_and_save(spec, key)
        return HostInputs(self._problem, spec, arguments)

    def _make_and_save(self, spec: InputSpec, key: str) -> Arguments:
        if not self._fingerprint_before_calls:
            self._fingerprint_before_calls = fingerprint(self._problem.args)
        start_s = time.monotonic()
        arguments = make_arguments(self._problem, spec)
        took_s = time.monotonic() - start_s
        if took_s < LEAST_WORK_S or not self._can_replace_call(arguments):
            return arguments
        self._files.save(key, arguments, took_s)
        # The mapped copy is preferred, as it is safe from kernels and takes no memory of its own.
        saved: Arguments | None = self._files.load(key)
        return saved or arguments

    def _can_replace_call(self, arguments: Arguments) -> bool:
        """Whether another process gets all that it needs from a copy of `arguments`.

        It does not if `args` has set a global, which the kernel or the reference may read.
        """
        if not all(_is_plain(value) for value in arguments.values.values()):
            return False
        return fingerprint(self._problem.args) == self._fingerprint_before_calls


def _is_plain(value: object) -> bool:
    """Whether an argument is the same in any process, unlike a function or a library's handle."""
    if isinstance(value, Output | Scratch | Value):
        return markers.function_of(value) is None
    if isinstance(value, np.generic):
        return True
    return type(value) in PLAIN_TYPES
