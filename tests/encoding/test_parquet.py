import random

import pyarrow.parquet as pq
import pytest

from hf_tokext.encoding import parquet
from hf_tokext.encoding.arrays import rows_from_lists
from hf_tokext.encoding.id_files import write_parquet


@pytest.mark.parametrize("seed", range(40))
def test_arrow_reads_back_empty_rows_and_rows_that_span_pages(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(parquet, "PAGE_SLOTS", rng.choice([1, 7, 8, 100, 1 << 22]))
    batches = [
        [
            rng.choices([0, 7, 65_536, 2**31 - 1], k=rng.choice([0, 0, 1, 8, 300]))
            for _ in range(rng.randint(0, 9))
        ]
        for _ in range(rng.choice([0, 1, 14, 15, 16, 40]))
    ]
    written = write_parquet(tmp_path / "ids.parquet", map(rows_from_lists, batches))
    rows = [row for batch in batches for row in batch]
    assert pq.read_table(tmp_path / "ids.parquet")["input_ids"].to_pylist() == rows
    assert (written.rows, written.tokens) == (len(rows), sum(map(len, rows)))
