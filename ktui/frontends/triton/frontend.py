"""Triton as a `Frontend`. Each method hands over to the module of this package that has its job."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from types import FunctionType
from typing import Any

from ktui.core.errors import InputError
from ktui.frontends.protocol import (
    Binary,
    Frontend,
    Identity,
    KnobUse,
    Recorder,
    Traits,
    Verifier,
    WinnerSource,
)
from ktui.frontends.triton import errors, internals, no_gpu, space
from ktui.frontends.triton.applying import Applier
from ktui.frontends.triton.capturing import Capturer
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.launch import TritonLaunch
from ktui.frontends.triton.plain_applying import PlainApplier
from ktui.frontends.triton.traits import traits_of
from ktui.frontends.triton.verifying import verify_launches

SAVED_VARIABLES = ("TRITON_DEFAULT_FP_FUSION", "TRITON_F32_DEFAULT", "TRITON_INTERPRET")
TRUE_WORDS = ("1", "true", "on", "yes", "y")
STORED_MODULE = "ktui.devices.triton.internals"
STORED_NAMES: dict[str, Any] = {
    "Launch": TritonLaunch,
    "Autotuned": Autotuned,
    "_make_jit": internals.make_jit,
}
"""What the pickles of released captures name in `STORED_MODULE`."""


class TritonFrontend(Frontend):
    library = "triton"
    title = "Triton"
    pruning_name = "early_config_prune"
    _applier: Applier | None = None
    _plain_applier: PlainApplier | None = None

    # Intercept

    def intercept(self, recorder: Recorder) -> None:
        Capturer(recorder).install()

    def environment(self) -> dict[str, str]:
        return {name: os.environ[name] for name in SAVED_VARIABLES if os.environ.get(name)}

    # Identify

    def identify(self, kernel: Autotuned) -> Identity:
        return kernel.identity()

    # Propose a space

    def traits(self, kernel: Autotuned) -> Traits:
        return traits_of(kernel.function())

    def propose(self, knob: KnobUse, traits: Traits) -> list[int]:
        return space.propose(knob, traits)

    # Compile

    def compiler_version(self) -> str:
        try:
            return f"triton {internals.api().version}"
        except InputError:  # A hand-written problem still tunes, and compiles in the runner.
            return ""

    def turn_emulator_off(self) -> None:
        no_gpu.turn_interpreter_off()

    def compiling_only(
        self,
        gpu: Any,
        on_compiled: Callable[[Binary], None],
        on_shared_bytes: Callable[[int], None],
    ) -> AbstractContextManager[None]:
        if gpu is None:
            return no_gpu.launching_nothing()
        capability = 10 * gpu.major + gpu.minor
        return no_gpu.compiling_only(capability, on_compiled, on_shared_bytes, gpu)

    def is_compile_error(self, error: BaseException) -> bool:
        return errors.is_compile_error(error)

    def error_text(self, error: BaseException) -> str:
        return errors.message_of(error)

    # Launch

    def launch(self, launch: TritonLaunch, config: Any) -> None:
        launch.run(config)

    def prepare_replay(self, device: str) -> None:
        """Give Triton the scratch memory that it asks for when a kernel makes descriptors."""
        torch = import_module("torch")

        def allocate(size: int, *_: object) -> Any:
            return torch.empty(size, dtype=torch.int8, device=device)

        import_module("triton").set_allocator(allocate)

    def why_ruled_out(self, error: Exception) -> str:
        assertion = errors.failed_static_assert(error)
        return f"the author's {assertion} rules it out" if assertion else ""

    def emulator(self) -> str:
        is_on = os.environ.get("TRITON_INTERPRET", "").lower() in TRUE_WORDS
        return internals.INTERPRETER_NAME if is_on else ""

    # Apply

    def apply(self, winners: WinnerSource) -> None:
        if self._applier is None:
            self._applier = Applier(winners)
        self._applier.routes.adopt_existing()
        if self._plain_applier is None:
            self._plain_applier = PlainApplier(winners)
        self._plain_applier.forget_choices()

    def verify(self, winners: WinnerSource, verifier: Verifier) -> None:
        verify_launches(winners, verifier)

    # Pickle a launch

    def compiled_function(self, value: object) -> FunctionType | None:
        return internals.python_function(value) if internals.is_jit(value) else None

    def reduce(self, value: Any) -> tuple[Any, ...]:
        return internals.jit_recipe(value)

    def is_constant(self, value: object) -> bool:
        return internals.is_constexpr(value)

    def source_names(self) -> dict[str, Any]:
        internals.api()  # Refuses a Triton that is missing or does not fit.
        language = import_module("triton.language")
        return {"triton": import_module("triton"), "tl": language, "constexpr": language.constexpr}

    def renamed(self, module: str, name: str) -> tuple[str, str]:
        if module != STORED_MODULE:
            return module, name
        present = STORED_NAMES[name]
        return present.__module__, present.__name__


FRONTEND = TritonFrontend()
