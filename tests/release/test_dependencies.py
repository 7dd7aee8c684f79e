import re
from pathlib import Path

import pytest

tomllib = pytest.importorskip("tomllib", reason="needs Python 3.11")


def test_every_dependency_has_a_lower_bound_in_the_form_that_test_lowest_reads():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    others = [each for group in groups for each in group if not each.startswith("hf-tokext[")]
    assert [each for each in others if not re.match(r"[\w-]+[>=]=\d", each)] == []
