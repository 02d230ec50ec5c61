"""The examples that end each command's help, and that the reference of commands lists."""

EXAMPLES: dict[str, tuple[str, ...]] = {
    "open": ("ktui gemm.py", "ktui gemm.py --time 5m --shape M=4096,N=4096,K=4096"),
    "demo": ("ktui demo --trials 50",),
    "run": ("ktui run gemm.py --trials 100", "ktui run gemm.py --time 10m --json"),
    "init": ("ktui init gemm.cu", "ktui init --kind cuda"),
    "export": (
        "ktui export gemm.py --format patch -o tuned.patch",
        "ktui export kernels -o tuned.json",
    ),
    "tune": ("ktui -- python train.py", "ktui -o kernels --time 2m -- python train.py"),
    "capture": ("ktui capture -o kernels -- python train.py",),
    "approve": ("ktui approve kernels/matmul.py BLOCK_M BLOCK_N",),
    "verify": ("ktui verify tuned.json -- python train.py",),
    "apply": (
        "ktui apply tuned.json -- python train.py",
        "ktui apply --strict tuned.json -- python train.py",
    ),
    "ls": ("ktui ls", "ktui ls gemm.py --json"),
    "pin": ("ktui pin gemm.py best", "ktui pin gemm.py 4dc23af7 --off"),
    "exclude": ("ktui exclude gemm.py TN=16", "ktui exclude gemm.py 'BM * BN > 16384'"),
    "retime": ("ktui retime gemm.py 4dc23af7",),
    "try": ("ktui try gemm.py BM=128 BK=16",),
    "widen": ("ktui widen gemm.py BK 48 64",),
    "hold": ("ktui hold gemm.py BK 16..32",),
    "pause": ("ktui pause gemm.py", "ktui pause gemm.py --off"),
    "extend": ("ktui extend gemm.py --trials 100",),
    "strategy": ("ktui strategy gemm.py exhaustive",),
    "undo": ("ktui undo gemm.py",),
    "stop": ("ktui stop gemm.py --final",),
    "space": ("ktui space gemm.py --shape M=64,N=8192,K=4096",),
    "check": ("ktui check gemm.py --arch sm_90", "ktui check gemm.py BM=256 TN=8"),
    "doctor": ("ktui doctor",),
    "repair": ("ktui repair studies/gemm",),
    "reproduce": ("ktui reproduce gemm.py 6de9a041",),
    "profile": ("ktui profile gemm.py best default --set memory",),
    "report": ("ktui report gemm.py -o report",),
    "compare": ("ktui compare studies/before studies/after --fail-on-regression 2",),
    "train": ("ktui train gemm.py -o model.json",),
    "suggest": ("ktui suggest model.json --shape M=768,N=768,K=768 --top 5",),
    "sample": ("ktui sample gemm.py --budget 200 -o plan.json",),
}


def examples_epilog(command: str) -> str:
    """A command's examples as the end of its help. The backspace tells click not to rewrap them."""
    examples = EXAMPLES[command]
    heading = "Example:" if len(examples) == 1 else "Examples:"
    return "\n".join(["\b", heading, *(f"  {example}" for example in examples)])
