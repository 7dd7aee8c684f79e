import gguf
import numpy as np
import pytest

from hf_tokext.exporting.quantisation import WRITABLE, quantise, rounded_rows


@pytest.mark.parametrize("kind", sorted(WRITABLE), ids=lambda kind: kind.name)
@pytest.mark.parametrize("scale", [0, 0.02, 30])
def test_gguf_reads_back_what_was_written_and_other_rows_do_not_agree(kind, scale):
    rows = (np.random.default_rng(0).standard_t(5, (64, 512)) * scale).astype(np.float32)
    rows[0] = np.abs(rows[0])
    found = gguf.dequantize(quantise(rows, kind), kind)
    assert np.linalg.norm(found - rows) <= 0.12 * np.linalg.norm(rows)
    assert rounded_rows(found, kind, rows, "F32", ordered=512).all()
    assert not scale or not rounded_rows(found, kind, rows * 1.3, "F32", ordered=512).any()
