"""papermill runs the tutorial notebooks, and those beside this file, which drive every control."""

import ast
import os
import shutil

import nbformat
import papermill
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync

import dynexplore as dx
from tests.support.data import REPOSITORY

# A tutorial has no assertions. For each: what its prose claims, and numbers that a GPU must give too.
TUTORIALS = {
    "01-tour": ('batch["mask"]["chunk"].shape == (8, 16)', "[len(samples), batch['chunk'].sum().item()]"),
    "02-train-a-policy": ("losses[-1] < losses[0] / 2", "[len(samples), losses[0]]"),
    "03-clean-a-dataset": (
        "dx.audit_dataset(exported).ok and len(dx.rejections(clean)) == 5",
        "[exported.steps, batch['action'].sum().item()]",
    ),
    "04-check-a-dynamics-model": (
        "windows.counts.all() and loss < (qd[:, 1:] - qd[:, :-1]).square().mean() / 2",
        "errors['error'].tolist()",
    ),
    "05-audit-your-loader": (
        "{f.code for f in before.findings} == {'crosses_episode'} and after.ok and fixed.ok",
        "[len(before.findings)]",
    ),
    "06-why-is-my-batch-padding": (
        "dx.coverage(fixed, short).padded_share < dx.coverage(source, spec).padded_share / 3",
        "[batch['valid'].sum().item()]",
    ),
    "07-record": (
        "len(dx.rejections(rough)) > len(rough) and len(dx.rejections(smooth)) < 2",
        "[batch['states']['q'].sum().item()]",
    ),
    "08-samples-for-a-vla": (
        "max(joint_error, pose_error) < 1e-5 and poses.shape_of('action') == (16, 10) and batch['task'][0]",
        "[len(joints), len(poses), batch['action'].abs().sum().item()]",
    ),
    "09-train-on-the-hard-samples": (
        "worst.score(losses, device=device).mean() < 0.8 * loss.nlargest(50).mean()",
        "[len(worst), loss.mean().item()]",
    ),
    "10-why-a-policy-fails": (
        "len(report.findings) == 8 and after.ok and len(poor) == 5 and len(hits) == 5",
        "[len(mended), hits['distance'].sum().item()]",
    ),
    "11-bags-to-lerobot": (
        "worst == 'pick_2' and losses[-1] < losses[0] / 10 "
        "and (exported.trajectories, exported.steps) == (5, len(samples))",
        "[len(samples), losses[0]]",
    ),
}
CHECK = """
import gc

import ipywidgets

assert {}
widgets = [thing for thing in gc.get_objects() if issubclass(type(thing), ipywidgets.DOMWidget)]
assert not any(getattr(widget, "errors", None) for widget in widgets)
{}
"""
START_AFRESH = """
import os

import ipywidgets

ipywidgets.Widget.close_all()
os.chdir({})
os.environ["DYNEXPLORE_CACHE_DIR"] = {}
%reset -f
"""
PATHS = {
    path.stem: path
    for folder in ("notebooks", "tests/notebooks")
    for path in sorted((REPOSITORY / folder).glob("*.ipynb"))
}
NOTEBOOKS = [
    pytest.param(name, marks=[pytest.mark.torch_files] if name == "two-ranks" else []) for name in PATHS
]


class SharedKernel(AsyncKernelManager):
    """One kernel for many notebooks, since starting and importing take longer than most notebooks do."""

    last_client = None

    def client(self, **options):
        self.hang_up()
        self.last_client = super().client(**options)
        return self.last_client

    def hang_up(self):
        """papermill leaves the connection open to a kernel that it was given."""
        if self.last_client:
            self.last_client.stop_channels()


@pytest.fixture(scope="module")
def kernel():
    yield (shared := SharedKernel())
    shared.hang_up()
    if shared.has_kernel:
        run_sync(shared.shutdown_kernel)()


def run(name, folder, kernel=None, **parameters):
    """Run a notebook beside a copy of the samples, and return what its last cell shows.

    A tutorial always gets a new kernel, as it does from its reader.
    """
    shutil.copytree(REPOSITORY / "data_samples", folder / "data_samples")
    (folder / "notebooks").mkdir()
    notebook = nbformat.read(PATHS[name], 4)
    if PATHS[name].parent == REPOSITORY / "notebooks":
        notebook.cells.append(nbformat.v4.new_code_cell(CHECK.format(*TUTORIALS[name])))
        kernel = None
    elif kernel:
        source = START_AFRESH.format(
            repr(str(folder / "notebooks")), repr(os.environ["DYNEXPLORE_CACHE_DIR"])
        )
        notebook.cells.insert(0, nbformat.v4.new_code_cell(source))
    nbformat.write(notebook, folder / "in.ipynb")
    ran = papermill.execute_notebook(
        folder / "in.ipynb",
        folder / "out.ipynb",
        parameters,
        cwd=folder / "notebooks",
        progress_bar=False,
        km=kernel,
    )
    return ast.literal_eval(ran.cells[-1].outputs[-1].data["text/plain"])


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_committed_clean_and_runs_on_the_cpu(name, kernel, tmp_path):
    cells = [cell for cell in nbformat.read(PATHS[name], 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    assert "parameters" in cells[0].metadata["tags"] and 'device = "cpu"' in cells[0].source
    assert run(name, tmp_path, kernel, device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_gives_the_cpus_values_on_cuda(name, tmp_path):
    on_cpu = run(name, tmp_path / "cpu", device="cpu")
    assert run(name, tmp_path / "cuda", device="cuda") == pytest.approx(on_cpu, rel=1e-3)


def test_the_tour_runs_on_a_public_dataset(lift, tmp_path):
    assert run("01-tour", tmp_path, dataset=str(lift))[0] == dx.open_dataset(lift).lengths.sum()


def test_your_own_dataset_may_be_a_public_one_with_video(outside_data, kernel, tmp_path):
    dataset = str(outside_data / "real/lerobot/v30-cosmos-droid")
    assert run("own-dataset", tmp_path, kernel, dataset=dataset)["steps"] == 722


def test_the_samples_of_a_vla_are_built_from_a_real_droid_episode(outside_data, tmp_path):
    dataset = str(outside_data / "real/lerobot/v30-cosmos-droid")
    names = {
        "camera": "observation.image.exterior_image_2_left",
        "state": ["observation.state.joint_positions", "observation.state.gripper_position"],
        "action": ["action.joint_position", "action.gripper_position"],
        "pose": "observation.state.cartesian_position",
        "opening": "observation.state.gripper_position",
        "form": "euler_xyz",
    }
    assert run("08-samples-for-a-vla", tmp_path, dataset=dataset, pose_dataset=dataset, **names)[:2] == [
        722,
        722,
    ]


def test_the_samples_of_a_vla_are_built_from_a_humanoids_demonstrations(outside_data, tmp_path):
    names = {"camera": "observation.images.ego_view", "gripper": [*range(7, 13), *range(29, 35)]}
    dataset = str(outside_data / "demonstrations/groot-sim")
    assert run("08-samples-for-a-vla", tmp_path, dataset=dataset, **names)[0] == 2096


def test_the_policy_trains_and_resumes_on_a_real_droid_episode(outside_data, kernel, tmp_path):
    names = {
        "camera": "observation.image.exterior_image_2_left",
        "state": ["observation.state.cartesian_position", "observation.state.gripper_position"],
        "action": ["action.joint_position", "action.gripper_position"],
    }
    dataset = str(outside_data / "real/lerobot/v30-cosmos-droid")
    results = run("resuming-a-policy", tmp_path, kernel, dataset=dataset, **names)
    assert (results["samples"], results["resumed_batches"]) == (722, 7)
