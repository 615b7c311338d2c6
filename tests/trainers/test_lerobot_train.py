"""What ``dynexplore lerobot-train`` says without a LeRobot that it can use. tests/peers runs it with the real one."""

import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from dynexplore.cli import main
from tests.support.data import ARM

INSTALL = "pip install 'lerobot[training]==0.7.1'"
SCRIPT = """
def make_train_eval_datasets(cfg): ...
def make_dataloaders(cfg, dataset, eval_dataset, step, parallel_dims): ...
def save_checkpoint(checkpoint_dir, step): ...
def train(cfg): make_train_eval_datasets(), make_dataloaders(), save_checkpoint()
"""


def refusal(*arguments):
    done = CliRunner().invoke(main, ["lerobot-train", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 2
    return done.output


def test_without_lerobot_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "lerobot", None)
    assert "needs LeRobot, which is not installed" in (said := refusal(ARM, "--policy.type=act"))
    assert INSTALL in said


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (" make_dataloaders(),", "", "does not call make_dataloaders(cfg, dataset,"),
        ("step, parallel_dims", "accelerator", "does not call make_dataloaders(cfg, dataset,"),
        ("make_train_eval_datasets", "make_dataset", "does not call make_train_eval_datasets(cfg)"),
        ("checkpoint_dir", "folder", "does not call save_checkpoint(checkpoint_dir)"),
        (SCRIPT, "", "does not call"),
        (None, None, "cannot be imported"),
    ],
)
def test_a_release_whose_seams_have_moved_is_named_with_the_one_to_install(monkeypatch, old, new, expected):
    script = None
    if old:
        exec(SCRIPT.replace(old, new), vars(script := SimpleNamespace()))
    monkeypatch.setitem(sys.modules, "lerobot", SimpleNamespace(__version__="9.0"))
    monkeypatch.setitem(sys.modules, "lerobot.scripts.lerobot_train", script)
    assert f"LeRobot 9.0 {expected}" in (said := refusal(ARM, "--policy.type=act")) and INSTALL in said


def test_lerobots_arguments_are_not_taken_for_the_dataset():
    assert "The dataset comes first, before --policy.type" in refusal("--policy.type=act", ARM)
