"""The manual's examples run and print what it shows, and its reference is whole. `make docs` checks the links."""

import os
import re
import subprocess
import sys

import pytest
import torch

import dynexplore as dx
from benchmarks.page import headline_table
from docs.reference_hook import listed_names, resolved
from tests.support.data import ARM, FAULTY, HOPPER, REPOSITORY, marked
from tests.support.manual import examples

DOCS = REPOSITORY / "docs"
PAGES = {
    str(path.relative_to(REPOSITORY)): path.read_text()
    for path in (REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md")))
    if examples(path.read_text())
}
DECIMAL = r"-?\d+\.\d*"


def as_shown(number, has_trained):
    """To its last digit, or to a thousandth. What was trained differs more from one machine to the next."""
    half_a_digit = 0.5 * 10.0 ** -len(number.partition(".")[2])
    return pytest.approx(
        float(number), abs=abs(float(number)) * (0.2 if has_trained else 1e-3) + half_a_digit
    )


@pytest.mark.parametrize("page", marked(PAGES, torch_files=["docs/motions.md"]))
def test_a_pages_examples_print_what_it_shows(page, run_examples, tmp_path):
    has_trained = False
    for (code, shown), printed in zip(
        examples(PAGES[page]), run_examples(PAGES[page], tmp_path), strict=True
    ):
        has_trained |= ".backward(" in code
        assert re.sub(DECIMAL, "#", printed).split() == re.sub(DECIMAL, "#", shown).split(), code
        expected = [as_shown(number, has_trained) for number in re.findall(DECIMAL, shown)]
        assert list(map(float, re.findall(DECIMAL, printed))) == expected, code


def test_the_script_for_many_gpus_runs_on_two_ranks_and_resumes_on_one(tmp_path):
    [(script, _)] = examples(PAGES["docs/guides/many-gpus.md"])
    (tmp_path / "train.py").write_text(script)
    (tmp_path / "data_samples").symlink_to(REPOSITORY / "data_samples")
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    printed = [
        subprocess.check_output(
            [sys.executable, *launcher, "train.py"], cwd=tmp_path, env=environment, text=True
        )
        for launcher in (["-m", "torch.distributed.run", "--nproc-per-node=2", *loopback], [])
    ]
    assert printed == ["Saved after 2 epochs.\n", "Saved after 4 epochs.\n"]


def test_the_reference_has_every_public_name_and_each_has_a_docstring():
    listed = {}
    for page in (DOCS / "reference").glob("*.md"):
        listed |= listed_names(page.read_text())
    modules = ("plots", "presets", "checks", "ops")
    public = {*dx.__all__, *(f"{module}.{name}" for module in modules for name in resolved(module).__all__)}
    assert listed.keys() == public - set(modules)
    members = [f"{name}.{member}" for name in listed for member in listed[name]]
    assert [name for name in (*listed, *members) if not resolved(name).__doc__] == []


def test_the_reference_has_the_keys_of_each_kind_of_batch():
    sections = dict(
        re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", (DOCS / "reference/batches.md").read_text(), re.S | re.M)
    )
    keys = {title: set(re.findall(r'`"(\w+)"`', text)) for title, text in sections.items()}
    samples = dx.Samples(ARM, {"action": range(2)})
    assert samples.get_batch([0]).keys() - {"action"} == keys["Samples"]
    assert dx.mix({"a": samples}).get_batch([0]).keys() - {"action"} == keys["Samples"] | keys["Mixtures"]
    assert dx.DynamicsWindowDataset(HOPPER, "train", 2).get_batch([0]).keys() == keys["Windows"]
    transitions = dx.presets.transitions(HOPPER, obs="obs", action="action", reward="reward")
    assert transitions.get_batch([0]).keys() <= keys["Presets"]
    source = dx.TrajectorySource(FAULTY, obs="q", actions="action")
    batch = source.sample_context(1, dx.SequenceSpecCfg(), generator=torch.Generator())
    assert set(batch.keys()) >= keys["Contexts"]


def test_each_of_the_readmes_speeds_is_that_of_its_own_benchmark():
    readme, table = (REPOSITORY / "README.md").read_text(), headline_table()
    assert table in readme and "×" not in re.sub(r"\d × \d", "", readme.replace(table, ""))
