"""Counting the launches that a capture has no need to look at, which are nearly all.

This runs at every launch of a captured program, and must stay quick: `benchmarks.triton.capture`
measures it.
"""

import copy
import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from ktui.frontends.protocol import Recorder
from ktui.frontends.triton import intercept
from ktui.frontends.triton.intercept import Args, Keywords, Run
from ktui.frontends.triton.internals import api
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.plain import PlainKernel
from ktui.frontends.triton.shortcuts import FORWARDER, Forwarder, all_shortcuts, make_forwarder
from ktui.frontends.triton.signatures import Form, Signatures, rough_signature

TUNERS_FORWARDER = """
def forward({parameters}):
    if kernel.configs != configs:
        drop_shortcut(kernel)
    thread.is_in_launch = True
    try:
        return {call}
    finally:
        thread.is_in_launch = False
"""
"""`RepeatCounter.launch_counted`, for launches that take a shortcut.

Once the program has replaced the autotuner's configs, its next launch has to go to the recorder.
"""


class _Thread(threading.local):
    is_in_launch = False
    """This thread is in an autotuner's counted launch, so the body's launch is not another."""


@dataclass(slots=True)
class _Kernel:
    """An autotuner or a `@triton.jit` function that the program has launched."""

    signatures: Signatures
    configs: Any = None
    """An autotuner's configs. If the program replaces them, it has another kernel."""


class RepeatCounter:
    """Adds launches to the recorder's `counters`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.thread = _Thread()
        self._kernels: dict[int, _Kernel] = {}
        """By the id of the autotuner or the function."""
        self._forwarders: dict[int, Forwarder] = {}
        """By the number of each form that has a shortcut."""
        self._shortcuts = all_shortcuts()
        self._traced = intercept.traced_kernel_ids()

    def count(self, run: Run, launcher: Any, args: Args, kwargs: Keywords) -> tuple[bool, Hashable]:
        """Count a launch unless the recorder has to see it. Returns whether it was counted.

        The second result is the launch's signature; None if later ones must not be counted by it.
        """
        if id(launcher) in self._traced and intercept.is_traced_launch():
            return False, None
        try:
            kernel = self._kernels.get(id(launcher))
            if kernel is None or (kernel.configs and kernel.configs != launcher.configs):
                kernel = self._adopt(launcher)
            signature = kernel.signatures.of(args, kwargs)
            counters = self._recorder.counters
            counter = counters.get(signature) or counters.get(rough_signature(signature))
            is_counted = counter is not None and counter.add()
            form = kernel.signatures.latest_form
            if is_counted and form:
                if form.number not in self._forwarders:
                    self._add_forwarder(form, run, launcher, kernel)
                self._shortcuts.use(launcher, run, form, self._find_forwarder)
        except Exception:  # An argument is of a kind that has no signature.
            return False, None
        return is_counted, signature

    def launch_counted(self, run: Run, tuner: Any, args: Args, kwargs: Keywords) -> Any:
        """Make an autotuner's launch that has been counted."""
        self.thread.is_in_launch = True
        try:
            return run(tuner, *args, **kwargs)
        finally:
            self.thread.is_in_launch = False

    def _adopt(self, launcher: Any) -> _Kernel:
        if isinstance(launcher, api().Autotuner):
            signatures = Signatures(Autotuned.of(launcher), with_sizes=True)
            kernel = _Kernel(signatures, copy.copy(launcher.configs))
        else:
            kernel = _Kernel(Signatures(PlainKernel.around(launcher), with_sizes=True))
        if id(launcher) not in self._kernels:
            weakref.finalize(launcher, self._kernels.pop, id(launcher), None)
        self._kernels[id(launcher)] = kernel
        return kernel

    def _find_forwarder(self, signature: Any) -> Forwarder | None:
        """For a shortcut: count a launch and give its forwarder, or leave it to the recorder."""
        counters = self._recorder.counters
        counter = counters.get(signature) or counters.get(rough_signature(signature))
        if counter is None or not counter.add():
            return None
        constants = signature[0]
        form_number = constants[0]
        return self._forwarders[form_number]

    def _add_forwarder(self, form: Form, run: Run, launcher: Any, kernel: _Kernel) -> None:
        self._forwarders[form.number] = make_forwarder(
            form,
            run,
            changes={},
            template=TUNERS_FORWARDER if kernel.configs else FORWARDER,
            thread=self.thread,
            configs=kernel.configs,
            drop_shortcut=self._shortcuts.drop,
        )
        weakref.finalize(launcher, self._forwarders.pop, form.number, None)
