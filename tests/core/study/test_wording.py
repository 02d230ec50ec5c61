"""The names of shapes, and the words for ties, noise and the chance of a gain."""

from ktui.core.problem.shape import Shape, parse_shape
from ktui.core.problem.shape_names import shape_names
from ktui.core.statistics import Comparison
from ktui.core.study.wording import interval_text, noise_text, outlook_sentence, verdict_text


def names(*shapes):
    return list(shape_names([Shape(fields) for fields in shapes]).values())


def test_a_captured_shape_names_each_type_once_unless_that_makes_two_alike():
    mixed = {"n": 8, "dtype": "float16+none+none+float32+float16"}
    assert names(mixed) == ["n=8 dtype=float16+float32"]
    assert names({"dtype": "int8+none"}, {"dtype": "none+int8"}) == [
        "dtype=int8+none",
        "dtype=none+int8",
    ]


def test_a_long_name_keeps_the_fields_that_tell_shapes_apart():
    shared = {"HEAD_DIMENSION": 64, "IS_CAUSAL": True, "HAS_INITIAL_STATE": False}
    assert names(shared | {"T": 1}, shared | {"T": 2}) == ["T=1", "T=2"]
    assert names({"M": 1, "N": 4}, {"M": 2, "N": 4}) == ["M=1 N=4", "M=2 N=4"]


def test_a_shape_can_be_typed_as_it_is_printed():
    fields = {"M": 512, "T": "unsigned int", "N": 64}
    assert parse_shape(*names(fields)).fields == fields


def test_a_tie_covers_its_whole_interval():
    assert verdict_text(Comparison("tied", 1.004, 1.003, 1.0061)) == "tied within 0.7%"
    assert verdict_text(Comparison("tied", 0.999, 0.988, 1.01)) == "tied within 1.2%"


def test_figures_read_plainly():
    assert [noise_text(noise) for noise in (0.003, 0.326, 8.097)] == ["0.3%", "33%", ">99%"]
    assert interval_text(0.9991, 1.002) == "999.1 to 1,002 µs"
    assert outlook_sentence(0.0).startswith("More gain unlikely: about 1 in 100 searches")
