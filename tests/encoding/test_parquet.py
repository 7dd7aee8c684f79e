import random

import pyarrow.parquet as pq
import pytest

from hf_tokext.encoding.arrays import rows_from_lists
from hf_tokext.encoding.id_files import write_parquet


@pytest.mark.parametrize("seed", range(40))
def test_arrow_reads_back_empty_rows_and_batches(seed, tmp_path):
    rng = random.Random(seed)
    batches = [
        [
            rng.choices([0, 7, 65_536, 2**31 - 1], k=rng.choice([0, 0, 1, 8, 300]))
            for _ in range(rng.randint(0, 9))
        ]
        for _ in range(rng.choice([0, 1, 14, 15, 16, 40]))
    ]
    written = write_parquet(tmp_path / "ids.parquet", ({"input_ids": rows_from_lists(b)} for b in batches))
    rows = [row for batch in batches for row in batch]
    assert pq.read_table(tmp_path / "ids.parquet")["input_ids"].to_pylist() == rows
    assert (written.rows, written.tokens) == (len(rows), sum(map(len, rows)))


def test_a_row_longer_than_a_page_is_compressed_under_the_released_schema(tmp_path):
    row = random.Random(0).choices(range(1000), k=600_000)
    written = write_parquet(tmp_path / "ids.parquet", [{"input_ids": rows_from_lists([[], row, [1]])}])
    table = pq.read_table(tmp_path / "ids.parquet")
    assert table["input_ids"].to_pylist() == [[], row, [1]]
    assert str(table.schema.field(0)) == "pyarrow.Field<input_ids: list<element: int32 not null> not null>"
    assert written.bytes < 0.4 * 4 * len(row)
