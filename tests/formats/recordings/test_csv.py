import pytest

from ktui.core.errors import InputError
from ktui.formats.export.trials_csv import trial_frame
from ktui.formats.recordings.detect import read_recordings
from tests.formats.recordings.test_recordings import SHAPE, study_of
from tests.support import read_recording

CLEAN = [
    ({"BM": 32, "ratio": 0.5}, "ok", 1.5),
    ({"BM": 1024, "ratio": 0.5}, "ok", 1250.25),
    ({"BM": 32, "ratio": 2}, "launch_error", None),
]


@pytest.fixture
def read(tmp_path):
    def read(text, reader=read_recording):
        (tmp_path / "runs.csv").write_text(text)
        return reader(tmp_path / "runs.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "BM,ratio,time_ms\n32,0.5,1.5\n1024,0.5,1250.25\n32,2,\n",
        "BM\tratio\tTime (µs)\n32\t0.5\t1500\n1024\t0.5\t1250250\n32\t2\tNaN",
        "sep=;\nKernel runs; time in ms\n;;\nBM;ratio;TIME [ms]\n32;0,5;1,5\n\n1.024;0,5;1.250,25\n32;2;failed\n;;\n",
        '"BM", "ratio", "median_ms"\n32, 0.5, 1.5\n"1,024", 0.5, "1,250.25"\n32, 2, 0\nExported on Monday\n',
        ",BM,ratio,mean_ms,median_ms,GFLOP/s\n0,32.0,0.5,9,1.5,7\n1,1024.0,0.5,9,1250.25,8\n2,32.0,2,,,\n",
        "BM,spare,ratio,time,remarks\n,,,[s],\n32,,0.5,0.0015,fine\n1024,,0.5,1.25025\n32,,2,n/a\n",
        "BM,ratio,time_ms\n-,,-\n32,0.5,1.5\n1024,0.5,1250.25\n32,2,error 700\n",
        "| BM | ratio | time_ms |\n|---|---|--:|\n| 32 | 0.5 | 1.5 |\n| 1024 | 0.5 | 1250.25 |\n| 32 | 2 | |\n",
        "runtime,status,BM,ratio\n1500 us,OK,32,0.5\n1.25025 s,OK,1024,0.5\n3 ms,error,32,2\n",
        "# BM,ratio,seconds\n32,0.5,1.5e-3\n# a remark\n1024,0.5,1.25025\n32,2,-1\nTotal,3,9\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    found = [(record.config, record.status, record.time_ms) for record in read(text).records]
    assert found == [(config, status, time and pytest.approx(time)) for config, status, time in CLEAN]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("BM,TM,score\n1,2,3\n", "name the time column"),
        ("BM,time_ms\n", "holds no results"),
        ("BM,time_ms\n32,1,5\n", "Line 2 .* 3 cells under 2"),
        ("BM,TM,time_ms\n32,,1\n64,2,1\n", "Line 2 .* lacks a knob's value"),
        ("BM,time_ms\n32,1.2.3\n", "'1.2.3' on line 2"),
        ("BM,time_ms,status\n32,about 1.5,ok\n", "'about 1.5' on line 2"),
        ('BM,time_ms\n32,"1,234"\n', "decimal comma or a thousands separator"),
        ("BM;time_ms\n32;1,5\n64;1.5\n", "one decimal mark"),
        ("BM,BM,time_ms\n1,2,3\n", "two columns named BM"),
    ],
)
def test_doubt_is_named_not_guessed(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_repeats_are_samples_and_guesses_are_told(read):
    rows = "".join(f"{size},{size + extra},{size * 1.37 + extra}\n" for size in range(1, 9) for extra in (0, 2))
    recording = read("Block size,time,watts\n" + rows)
    assert recording.knobs == {"Block_size": list(range(1, 9))}
    assert (recording.records[0].time_ms, recording.records[0].samples_ms) == (2, [1, 3])
    assert all(word in " ".join(recording.warnings) for word in ("watts", "milliseconds", "repeats"))


def test_an_unknown_status_beside_a_time_is_told(read):
    table = "BM,time_ms,status\n1,2,ok\n2,3,failed\n3,4,wrong\n4,,odd\n"
    assert not read(table).warnings
    assert "Line 6 of runs.csv has a time, but its status 'measured'" in read(table + "5,6,measured\n").warnings[0]


def test_knobs_may_be_named_like_units(read):
    assert list(read("S,NS,T,min,time_ms\n1,2,3,4,5\n").knobs) == ["S", "NS", "T", "min"]


def test_each_shape_of_an_export_is_a_recording(read):
    text = (
        "trial,id,shape,samples,flag,status,reason,median_ms,p95_ms,samples\n"
        '1,ab,"M=1,N=2",4,\'-O3,ok,,1.5,2,7\n2,ab,"M=8,N=2",4,\'-O3,wrong,one value is off,,,0\n'
    )
    first, second = read(text, read_recordings)
    assert (first.shape, first.records[0].config) == ({"M": 1, "N": 2}, {"samples": 4, "flag": "-O3"})
    assert (second.records[0].status, second.records[0].reason) == ("wrong", "one value is off")
    assert "Only the first (M=1,N=2)" in read(text).warnings[0]


def test_the_knobs_settle_the_decimal_mark_where_the_times_cannot(read):
    first, second = read("BM;ratio;time_ns\n64;0,5;812\n1.024;1,5;1.812\n").records
    assert (second.config, second.time_ms / first.time_ms) == ({"BM": 1024, "ratio": 1.5}, pytest.approx(1812 / 812))
    assert "1.812 in runs.csv is read with a decimal point" in read("BM;time_ns\n64;812\n128;1.812\n").warnings[0]


@pytest.mark.parametrize(
    "edit",
    [lambda frame: frame.to_csv(), lambda frame: frame.iloc[:, ::-1].to_csv(index=False)],
    ids=["with an index", "columns moved"],
)
def test_an_export_that_has_been_through_a_data_frame(read, edit):
    study = study_of()
    recording = read(edit(trial_frame(study)))
    assert (recording.shape, recording.device) == (SHAPE.fields, "Test CPU")
    assert [(r.config, r.status) for r in recording.records] == [(c.config, c.status) for c in study.revision.trials]
