"""Parquet files as pandas and Arrow write them, and the types of copied columns."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROW_COUNT = 60
EMBED = "embed --iterations 4"


@pytest.fixture
def features():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 3)), columns=["a", "b", "c"])


@pytest.fixture
def assert_embeds_features(features, run_command):
    """Assert that `in.parquet` gives the embedding of `features`, and return the copied columns."""
    np.save("features.npy", features.to_numpy())
    run_command(f"{EMBED} features.npy -o expected.npy")

    def assert_embedding(flags=""):
        run_command(f"{EMBED} in.parquet -o out.parquet {flags}")
        output = pd.read_parquet("out.parquet")
        assert np.array_equal(output[["tsne1", "tsne2"]], np.load("expected.npy"))
        return output.drop(columns=["tsne1", "tsne2"])

    return assert_embedding


def repeat_values(values, data_type):
    return pa.array(values * (ROW_COUNT // len(values)), data_type)


def test_copied_columns_keep_their_types_and_nulls(features, run_command):
    columns = {
        "flag": repeat_values([True, None, False], pa.bool_()),
        "digits": repeat_values(["1", "", None], pa.string()),
        "signed": repeat_values([-(2**63), None, 2**63 - 1], pa.int64()),
        "unsigned": repeat_values([2**64 - 1, None, 0], pa.uint64()),
        "small": repeat_values([1e-7, None, float(np.float32(0.1))], pa.float64()),
        "whole": repeat_values([1.0, 2.0, float("inf")], pa.float64()),
        "single": repeat_values([0.1, None, 3.0], pa.float32()),
        "kind": repeat_values(["T, naive", None, "2"], pa.string()).dictionary_encode(),
    }
    pq.write_table(pa.table({**features, **columns}), "in.parquet", row_group_size=25)
    run_command(f"{EMBED} in.parquet --keep {','.join(columns)} -o out.parquet")
    output = pq.read_table("out.parquet")
    for name, expected in columns.items():
        assert (output[name].type, output[name].to_pylist()) == (expected.type, expected.to_pylist())
    data_types = pd.read_parquet("out.parquet").dtypes[["flag", "signed", "unsigned", "kind"]]
    assert data_types.astype(str).tolist() == ["boolean", "Int64", "UInt64", "category"]


def test_files_may_disagree_on_a_type_or_lack_a_column(features, run_command):
    features.assign(widened=1, mixed=2**62, absent=True).to_parquet("x.parquet")
    features.assign(widened=0.5, mixed=0.5).to_parquet("y.parquet")
    run_command(f"{EMBED} x.parquet y.parquet --keep widened,mixed,absent -o out.parquet")
    output = pq.read_table("out.parquet", columns=["widened", "mixed", "absent"]).take([0, ROW_COUNT])
    assert output.to_pydict() == {"widened": [1.0, 0.5], "mixed": [str(2**62), "0.5"], "absent": [True, None]}


def test_indexes_and_categoricals_are_copied_and_durations_excluded(features, assert_embeds_features):
    numbers = np.random.default_rng(1).permutation(10_000)[:ROW_COUNT]
    frame = features.assign(k=pd.Categorical(numbers % 5), elapsed=pd.to_timedelta(numbers, unit="s"))
    frame.attrs["limits"] = [float("nan"), -float("inf")]
    indexes = {
        "n": pd.Index(numbers, name="n"),
        "index_1": pd.MultiIndex.from_arrays([["x"] * ROW_COUNT, numbers]),
        "index": pd.RangeIndex(500, 500 - 2 * ROW_COUNT, -2),
    }
    for name, index in indexes.items():
        frame.set_axis(index).to_parquet("in.parquet")
        copied = assert_embeds_features()
        assert copied[name].tolist() == index.get_level_values(-1).tolist()
        assert copied["k"].tolist() == (numbers % 5).tolist() and "elapsed" not in copied


def test_times_and_decimals_are_copied_on_request(features, assert_embeds_features):
    columns = {
        "start": repeat_values([datetime(1969, 12, 31, 23, 59, 59, 500_000, UTC)], pa.timestamp("ms", "UTC")),
        "day": repeat_values([date(2024, 2, 29)], pa.date32()),
        "elapsed": repeat_values([timedelta(milliseconds=1500)], pa.duration("ns")),
        "price": repeat_values([Decimal("-0.05")], pa.decimal128(9, 2)),
    }
    pq.write_table(pa.table({**features, **columns}), "in.parquet")
    copied = assert_embeds_features(f"--keep {','.join(columns)}")
    assert copied.iloc[0].tolist() == ["1969-12-31T23:59:59.500Z", "2024-02-29", 1.5, -0.05]


@pytest.mark.parametrize("compression", ["lz4", "brotli"])
@pytest.mark.parametrize("list_type", [pa.list_(pa.float64()), pa.list_(pa.float64(), 3)])
def test_lists_of_one_length_become_columns(features, assert_embeds_features, compression, list_type):
    rows = features.to_numpy().tolist()
    ragged = [[1.0] * (1 + row % 3) for row in range(ROW_COUNT)]
    table = pa.table({"v": pa.array(rows, list_type), "ragged": ragged})
    pq.write_table(table, "in.parquet", compression=compression, row_group_size=25)
    assert assert_embeds_features("--columns v_1,v_2,v_3 --keep v_2")["v_2"].tolist() == features["b"].tolist()
    assert assert_embeds_features().empty

    pq.write_table(pa.table({"v": pa.array([None, *rows], pa.list_(pa.float64()))}), "in.parquet")
    assert assert_embeds_features("--drop-bad-rows")["source_row"].tolist() == list(range(1, ROW_COUNT + 1))


def test_list_of_another_length_is_rejected(features, run_command):
    rows = features.to_numpy().tolist() * 5
    rows[280:282] = [[1.0, 2.0], [1.0, 2.0, 3.0, 4.0]]
    pq.write_table(pa.table({"v": rows}), "in.parquet")
    with pytest.raises(AssertionError, match="2 values in row 280"):
        run_command(f"{EMBED} in.parquet -o out.csv")


def test_text_columns_get_the_narrowest_type(features, run_command):
    copied = {"count": ["1", ""], "flag": ["TRUE", ""], "code": ["007", "8"], "dose": ["1e-7", "2"]}
    features.assign(**{name: values * (ROW_COUNT // 2) for name, values in copied.items()}).to_csv("in.csv")
    run_command(f"{EMBED} in.csv --keep {','.join(copied)} -o out.parquet")
    output = pq.read_table("out.parquet", columns=list(copied)).slice(0, 2).to_pydict()
    assert (
        json.dumps(output) == '{"count": [1, null], "flag": [true, null], "code": ["007", "8"], "dose": [1e-07, 2.0]}'
    )
