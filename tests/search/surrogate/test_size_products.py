import numpy as np
import pytest

from ktui.core.space.space import Space
from ktui.search.surrogate.size_products import SizeProducts, size_families

SIZES = [8, 16, 32]


def products_of(knobs):
    space = Space(knobs)
    return space, SizeProducts(space, space.sample(np.random.default_rng(0), 500))


@pytest.mark.parametrize(
    "families",
    [
        [["BLOCK_M", "BLOCK_N"], ["BLOCK_K"], ["num_warps"]],
        [["BLOCK_SIZE_Q", "BLOCK_SIZE_KV"], ["num_stages"]],
        [["COPY_DIMX", "COPY_DIMY"], ["COPY_VW"], ["COPY_WPT"]],
        [["BM", "BN"], ["WM", "WN"], ["TM", "TN"], ["BK"]],
        [["MWG", "NWG"], ["MDIMC", "NDIMC"], ["MDIMA", "NDIMB"], ["KWG"]],
        [["block_size_x", "block_size_y", "block_size_z"], ["tile_size_x", "tile_size_y"]],
        [["TILE_ROWS", "TILE_COLS"], ["tileWidth", "tileHeight"], ["ls0", "ls1"]],
    ],
)
def test_sizes_whose_names_differ_only_in_the_axis_are_a_family(families):
    knobs = {name: SIZES for family in families for name in family}
    assert size_families(knobs) == families


def test_switches_labels_and_constants_are_in_no_family():
    knobs = {"SA": [0, 1], "SB": [0, 1], "KWI": [2, 8], "ORDER": ["m", "n", "k"], "TZ": [1]}
    assert size_families(knobs | {"TX": [4, 8], "TY": [4, 8]}) == [["TX", "TY"]]


def test_the_quantities_include_the_work_of_a_thread():
    space, products = products_of({"BM": [64, 128], "BN": [64, 96], "TX": SIZES, "TY": SIZES})
    row = space.row({"BM": 128, "BN": 96, "TX": 16, "TY": 8})
    threads, area = 16 * 8, 128 * 96
    expected = [threads, area, threads * area, threads / area]
    assert 2 ** products.octaves(row[None])[0] == pytest.approx(expected)


def test_each_doubling_climbs_one_step_and_a_size_between_two_climbs_part_of_it():
    space, products = products_of({"BM": [8, 12, 16], "BN": [8, 16]})
    rows = np.array([space.row({"BM": m, "BN": n}) for m, n in [(8, 8), (16, 8), (12, 16)]])
    steps = products.steps(products.octaves(rows))
    assert steps == pytest.approx(np.array([[0, 0], [1, 0], [1, np.log2(1.5)]]))


def test_many_wide_sizes_make_a_bounded_number_of_steps():
    _, products = products_of({f"K{number}": [1, 2**30, 2**60] for number in range(100, 140)})
    assert 0 < sum(products.step_counts) <= 36 * 12


def test_a_quantity_that_one_shapes_rules_fix_is_only_a_little_unusual_on_another():
    space = Space({"BM": SIZES, "BN": SIZES}, ["BM * BN == AREA"], {"AREA": 256})
    products = SizeProducts(space, space.rows())
    twice_the_area = space.row({"BM": 32, "BN": 16})
    assert products.off_centre(products.octaves(twice_the_area[None])).tolist() == [4]


def test_a_space_with_no_sizes_has_no_steps():
    space, products = products_of({"ORDER": ["m", "n"]})
    octaves = products.octaves(space.rows())
    assert products.steps(octaves).shape == (2, 0)
    assert products.off_centre(octaves).tolist() == [0, 0]
