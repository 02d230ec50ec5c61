"""What a launch's counters say holds it back. Thresholds are absolute, so a good kernel can come out with no tag."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

Counters = Mapping[str, float]
BUSY, SLACK = 75, 60
"""Percent of a unit's peak: from where it is the limit, and below where it has room."""
MAX_SECTORS = 16
"""A warp that reads 16 bytes a thread from adjacent addresses touches this many 32-byte sectors."""


class Bottleneck(NamedTuple):
    tag: str
    evidence: str
    action: str


class Sign(NamedTuple):
    tag: str
    figure: Callable[[Counters], float]
    shows: Callable[[float, Counters], bool]
    evidence: str
    """A format for the figure."""
    action: str


def _waiting(counters: Counters) -> bool:
    """Stalls only cost time when neither the arithmetic units nor DRAM are kept busy by other warps."""
    return counters["issue_percent"] < SLACK and max(counters["sm_percent"], counters["dram_percent"]) < BUSY


SIGNS = (
    Sign(
        "bank_conflicts",
        lambda c: c["shared_conflicts"] / c["shared_wavefronts"],
        lambda share, _: share > 0.2,
        "{:.0%} of shared memory's wavefronts are conflicts",
        "Pad or swizzle the shared tile, or change the block's shape.",
    ),
    Sign(
        "uncoalesced_loads",
        lambda c: c["load_sectors"] / c["load_requests"],
        lambda sectors, _: sectors > MAX_SECTORS,
        "{:.1f} sectors a global load",
        "Have adjacent threads read adjacent addresses, through shared memory if need be.",
    ),
    Sign(
        "uncoalesced_stores",
        lambda c: c["store_sectors"] / c["store_requests"],
        lambda sectors, _: sectors > MAX_SECTORS,
        "{:.1f} sectors a global store",
        "Have adjacent threads write adjacent addresses, through shared memory if need be.",
    ),
    Sign(
        "local_memory",
        lambda c: c["local_sectors"],
        lambda sectors, c: sectors > 0.05 * c["load_sectors"],
        "{:,.0f} sectors read from local memory",
        "Use a smaller tile a thread or fewer stages, and index arrays by constants only.",
    ),
    Sign(
        "fp64_bound",
        lambda c: c["fp64_percent"],
        lambda percent, _: percent >= BUSY,
        "the float64 pipe is {:.0f}% busy",
        "Use float32 where it will do, and look for literals such as 0.5 that should be 0.5f.",
    ),
    Sign(
        "divergence",
        lambda c: c["threads_per_instruction"],
        lambda threads, _: threads < 24,
        "{:.1f} of 32 threads are active in an instruction",
        "Make branches uniform across a warp, and blocks a multiple of 32 threads.",
    ),
    Sign(
        "small_grid",
        lambda c: c["waves"],
        lambda waves, c: waves < 1 and _waiting(c),
        "the grid fills {:.2f} of one wave",
        "Launch more blocks: use smaller tiles, or split the reduction.",
    ),
    Sign(
        "low_occupancy",
        lambda c: c["occupancy_percent"],
        lambda percent, c: percent < 30 and _waiting(c),
        "{:.0f}% occupancy, with idle issue slots",
        "Use fewer registers or less shared memory a block: smaller tiles or fewer stages.",
    ),
    Sign(
        "global_latency",
        lambda c: (c["global_wait_cycles"] + c["global_queue_cycles"]) / c["warp_cycles"],
        lambda share, c: share > 0.4 and _waiting(c),
        "warps wait on global memory for {:.0%} of their cycles",
        "Keep more loads in flight: prefetch, add pipeline stages or use wider loads.",
    ),
    Sign(
        "barrier_waits",
        lambda c: c["barrier_wait_cycles"] / c["warp_cycles"],
        lambda share, c: share > 0.3 and _waiting(c),
        "warps wait at barriers for {:.0%} of their cycles",
        "Do more work between barriers: a deeper tile, double buffering or smaller blocks.",
    ),
    Sign(
        "tensor_cores_idle",
        lambda c: c["fma_percent"],
        lambda percent, c: percent >= 50 and c["tensor_percent"] < 1,
        "the FMA pipe is {:.0f}% busy and the tensor cores are idle",
        "If this is a matrix product and the tolerance allows, move it to the tensor cores.",
    ),
    Sign(
        "dram_bound",
        lambda c: c["dram_percent"],
        lambda percent, _: percent >= BUSY,
        "DRAM runs at {:.0f}% of its peak",
        "Move fewer bytes: reuse more of each tile, fuse kernels or use a narrower type.",
    ),
    Sign(
        "cache_bound",
        lambda c: c["memory_percent"],
        lambda percent, c: percent >= BUSY and c["dram_percent"] < BUSY,
        "shared memory, L1 or L2 runs at {:.0f}% of its peak, and DRAM does not",
        "Keep more in registers and use wider accesses.",
    ),
    Sign(
        "compute_bound",
        lambda c: c["sm_percent"],
        lambda percent, _: percent >= BUSY,
        "the busiest unit of the SMs runs at {:.0f}% of its peak",
        "Issue fewer instructions: hoist index arithmetic, unroll, or use cheaper operations.",
    ),
    Sign(
        "latency_bound",
        lambda c: max(c["sm_percent"], c["memory_percent"]),
        lambda percent, _: percent < SLACK,
        "no unit runs at more than {:.0f}% of its peak",
        "Give each SM more independent work: more warps, or more elements a thread.",
    ),
)


def bottlenecks(counters: Mapping[str, float | None]) -> list[Bottleneck]:
    """Causes first, then the unit that is the limit. A sign whose counters are missing is passed over."""
    known, found = {name: value for name, value in counters.items() if value is not None}, []
    for sign in SIGNS:
        try:
            if sign.shows(figure := sign.figure(known), known):
                found.append(Bottleneck(sign.tag, sign.evidence.format(figure), sign.action))
        except (KeyError, ZeroDivisionError):
            continue
    return found
