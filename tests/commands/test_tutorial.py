import re
from pathlib import Path

import numpy as np


def test_the_tutorial_runs_as_written(folder):
    page = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
    script, names = "".join(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)), {}
    assert 'PRESET = "small"' in script
    exec(script.replace('PRESET = "small"', 'PRESET = "smoke"'), names)
    assert names["expansion"]["added_rows"] > 0
    assert "Verdict: " in Path("puck.html").read_text()
    assert np.isfinite(names["state"]).all()
