"""The notebooks are the tutorial and a regression suite."""

import ast
import shutil

import nbformat
import papermill
import pytest

from tests.support.data import REPOSITORY

NOTEBOOKS = sorted(path.name for path in (REPOSITORY / "notebooks").glob("*.ipynb"))


def run(name, folder, **parameters):
    """Run a notebook in a copy of the working folder, and return what its last cell shows."""
    for part in ("notebooks", "data_samples"):
        shutil.copytree(REPOSITORY / part, folder / part)
    notebook = papermill.execute_notebook(
        folder / "notebooks" / name,
        folder / "out.ipynb",
        parameters,
        cwd=folder / "notebooks",
        progress_bar=False,
    )
    [results] = [cell for cell in notebook.cells if "results" in cell.metadata["tags"]]
    return ast.literal_eval(results.outputs[-1].data["text/plain"])


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_committed_clean_and_runs_on_the_cpu(name, tmp_path):
    cells = [c for c in nbformat.read(REPOSITORY / "notebooks" / name, 4).cells if c.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    assert "parameters" in cells[0].metadata["tags"] and 'device = "cpu"' in cells[0].source
    assert run(name, tmp_path, device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_gives_the_cpus_values_on_cuda(name, tmp_path):
    on_cpu = run(name, tmp_path / "cpu", device="cpu")
    assert run(name, tmp_path / "cuda", device="cuda") == pytest.approx(on_cpu, rel=1e-3)


def test_the_tour_runs_on_a_public_dataset(lift, tmp_path):
    assert run("01-tour.ipynb", tmp_path, dataset=str(lift))["windows"] > 0


def test_your_own_dataset_may_be_a_public_one_with_video(outside_data, tmp_path):
    dataset = str(outside_data / "real/lerobot/v30-cosmos-droid")
    assert run("07-your-own-dataset.ipynb", tmp_path, dataset=dataset)["steps"] == 722


def test_the_policy_trains_and_resumes_on_a_real_droid_episode(outside_data, tmp_path):
    names = {
        "camera": "observation.image.exterior_image_2_left",
        "state": ["observation.state.cartesian_position", "observation.state.gripper_position"],
        "action": ["action.joint_position", "action.gripper_position"],
    }
    dataset = str(outside_data / "real/lerobot/v30-cosmos-droid")
    results = run("10-train-a-policy.ipynb", tmp_path, dataset=dataset, **names)
    assert (results["samples"], results["resumed_batches"]) == (722, 7)
