"""`make report` sums up what pytest found, and leaves out the owner's folders."""

import runpy
import subprocess
import sys

from support import ROOT

report = runpy.run_path(str(ROOT / "scripts/hardware_report.py"))

TESTS = f"""
import pytest
def test_passes(): pass
def test_fails(): raise ValueError("{ROOT}/kernel.py:3: wrong")
def test_skips(): pytest.skip()
"""


def test_results_are_counted_and_failures_named(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--junitxml=tests.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True)
    text, is_well = report["summarize_tests"](tmp_path / "tests.xml")
    assert not is_well and "| test_some | 1 | 1 | 1 |" in text
    assert "`test_some::test_fails`: ValueError: ./kernel.py:3: wrong" in text


def test_a_run_without_tests_is_no_success(tmp_path):
    (tmp_path / "tests.xml").write_text("<testsuites/>")
    assert report["summarize_tests"](tmp_path / "tests.xml") == ("No test ran.", False)
