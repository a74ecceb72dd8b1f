"""The tutorials, as other Triton releases compiled them, match PyTorch on this GPU."""

import pytest
from ahead_of_time import FOLDER, binaries_from
from conformance.launches import TUTORIALS, tutorial_check

RELEASES = sorted(path.name for path in FOLDER.glob("*"))


@pytest.mark.skipif(not RELEASES, reason="test/gpu/ahead_of_time.py has written no binaries")
@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
@pytest.mark.parametrize("release", RELEASES or [None])
def test_a_binary_from_another_release(device, release, path):
    with binaries_from(FOLDER / release / path.stem) as used:
        tutorial_check(path)(device)
    assert used
