"""Our own work neither shows its warnings nor repeats the script's."""

import warnings

from stepsight.patching.quiet import ignoring_warnings


def test_a_warning_that_python_shows_once_is_not_shown_again():
    with warnings.catch_warnings(record=True, action="default") as shown:
        filters = list(warnings.filters)
        for _ in range(3):
            warnings.warn("the script's", stacklevel=1)
            with ignoring_warnings("ours"):
                warnings.warn("ours, in part", stacklevel=1)
                warnings.warn("another", stacklevel=1)
        assert warnings.filters == filters
    assert [str(one.message) for one in shown] == ["the script's", "another"]
