import runpy
from pathlib import Path

import pytest

GENERATE = Path(__file__).parents[2] / "web/openapi/generate.py"


@pytest.mark.service
def test_the_consoles_types_match_the_api():
    script = runpy.run_path(str(GENERATE))
    if not script["GENERATOR"].exists():
        pytest.skip("needs `npm ci --prefix web/openapi`; .ci/services runs that")
    assert script["TARGET"].read_text() == script["generate"](), "Out of date: run `python web/openapi/generate.py`."
