"""Which parts each step has.

Steps that cause real faults and hangs come last, as they may leave the GPU unusable.
"""

from dataclasses import dataclass

from benchmarks.gpu import ROOT

CONTRACT = "tests/devices/test_contract.py::test_contract"
TRITON_PROGRAMS = ("projection", "descriptors", "backward")


@dataclass(frozen=True)
class Part:
    """What one process of a step runs."""

    name: str
    function: str
    """As `module.function`, in this package. It returns the part's figures."""
    arguments: tuple[str, ...] = ()
    framework: str = ""
    """One that must be installed and see the GPU."""

    @property
    def is_pytest(self) -> bool:
        return self.function == "suite.run"


def _tests(*words: str, but: tuple[str, ...] = ()) -> list[Part]:
    """A part for each file of tests/gpu with one of `words` in its name, and none of `but`."""
    parts = []
    for path in sorted(ROOT.glob("tests/gpu/test_*.py")):
        is_wanted = any(word in path.name for word in words)
        is_excepted = any(word in path.name for word in but)
        if is_wanted and not is_excepted:
            name = str(path.relative_to(ROOT))
            parts.append(Part(name, "suite.run", (name,)))
    return parts


def _example(name: str, framework: str = "") -> Part:
    return Part(name, "figures.winner", (name,), framework)


STEPS = {
    "doctor": [Part("doctor", "tools.doctor")],
    "kernels": _tests("test_", but=("timing", "examples", "fault")),
    "timing": [
        *_tests("timing", but=("fault",)),
        Part("independent timer", "figures.timers"),
        Part("overhead of a trial", "figures.overhead"),
    ],
    "cupti": [
        Part("CUDA kernel, cold", "cupti.cuda_kernel", ("cold",), "torch"),
        Part("CUDA kernel, warm", "cupti.cuda_kernel", ("warm",), "torch"),
        Part("PyTorch kernel, cold", "cupti.torch_kernel", ("cold",), "torch"),
        Part("PyTorch kernel, warm", "cupti.torch_kernel", ("warm",), "torch"),
    ],
    "examples": _tests("examples", but=("timing", "fault")),
    "winners": [_example(path.stem) for path in sorted(ROOT.glob("examples/*_cuda.py"))],
    "frameworks": [
        *(
            Part(f"{name} contract", "suite.run", (f"{CONTRACT}[{name}]",), name)
            for name in ("torch", "cupy")
        ),
        _example("matmul_triton", "torch"),
    ],
    "triton": [Part(name, "triton_path.run", (name,), "torch") for name in TRITON_PROGRAMS],
    "program": [Part("triton_program", "whole_program.run", (), "torch")],
    "beside-triton": [
        Part("36 configs", "beside_triton.run", ("projection", "--many-configs"), "torch"),
        *(Part(name, "beside_triton.run", (name,), "torch") for name in TRITON_PROGRAMS),
    ],
    "beside-kernel-tuner": [Part("sgemm_cuda", "beside_kernel_tuner.run")],
    "tools": [
        Part("ktui profile", "tools.profile"),
        Part("compute-sanitizer", "tools.sanitize_sound_kernel"),
    ],
    "faults": [
        Part("compute-sanitizer on a fault", "tools.sanitize_faulty_kernel"),
        *(
            Part(f"{name} contract", "suite.run", (f"{CONTRACT}[{name}]",))
            for name in ("cuda", "cuda-host")
        ),
        *_tests("fault"),
    ],
}
