"""Random commands on random nests, and that the fuzzer can fail."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from nest_fuzz import trial
from nest_fuzz.trial import attempt
from nest_fuzz.witnesses import FalseWitness, verify


@pytest.mark.parametrize("seed", range(24))
def test_accepted_commands_keep_the_result_and_refused_ones_have_a_witness(seed):
    _, fault = attempt(seed, ["sim90"] if seed % 8 else ["sim80", "cpu"])
    assert fault is None, fault


def test_without_its_checks_a_schedule_is_caught():
    faults = (attempt(seed, ["sim90"], checks=False)[1] or "" for seed in range(20))
    assert any("a wrong result" in fault for fault in faults)


def _swapped(error):
    error.source, error.sink = error.sink, error.source


def _in_another_cell(error):
    error.cell = tuple(100 for _ in error.cell)


def _of_one_instance(error):
    error.sink = error.source


@pytest.mark.parametrize("forge", [_swapped, _in_another_cell, _of_one_instance])
def test_a_forged_witness_is_caught(forge, monkeypatch):
    def verify_both(nest, history, error):
        how = verify(nest, history, error)
        forge(error)
        with pytest.raises(FalseWitness):
            verify(nest, history, error)
        return how

    monkeypatch.setattr(trial, "verify", verify_both)
    results = [attempt(seed, []) for seed in range(8)]
    assert [fault for _, fault in results] == [None] * 8
    assert (
        sum(n for counts, _ in results for (kind, _), n in counts.items() if kind == "witnesses")
        > 4
    )


def test_the_command_counts_sequences():
    path = os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]])
    command = [sys.executable, "-m", "nest_fuzz", "0:2", "--targets", "sim80", "--processes", "1"]
    report = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path}, text=True)
    assert re.search(r"^right, sim80: 2\nsequences, sound: 2$", report, re.M)
