"""Take the manual's screenshots in a real JupyterLab: ``python -m docs.screenshots``."""

import tempfile
from pathlib import Path

from tests.support.lab import running_lab, settled, visible
from tests.support.manual import examples

IMAGES = Path(__file__).parent / "images"
ARM, HOPPER = "'data_samples/arm'", "'data_samples/hopper'"
SAMPLES = f"""dx.Samples(dx.open_dataset({ARM}).exclude(steps={{'0': [(30, 36)]}}, reason='dropped the block'), {{
    'image': dx.Take('observation.images.top', [-1, 0], size=(96, 96)),
    'state': dx.Take('observation.state', [-1, 0], normalize='mean_std'),
    'action': dx.Take('action', range(16), normalize='min_max'),
}})"""
GUIDE = "".join(code for code, _ in examples((IMAGES.parent / "guides/dynamics-model.md").read_text()))
CELLS = {
    "overview": f"explorer = dx.explore({ARM})",
    "trajectories": f"""explorer = dx.explore({ARM})
explorer.trajectory, explorer.step = '11', 62
tab = explorer.open_tab('Trajectories')
tab.cleaning.reason.value, tab.cursor.marked = 'idle', [0, 43]
tab.cleaning.exclude.click()""",
    "masks": f"explorer = dx.explore({SAMPLES}); explorer.step = 22",
    "windows": f"""windows = dx.DynamicsWindowDataset({HOPPER}, 'train', 8, include_prefix=True, fields=['q'])
explorer = dx.explore(windows)
explorer.step, explorer.tab.zoom.value = 4, (0, 40)""",
    "overlay": f"""{GUIDE}
explorer = dx.explore(held_out, overlay={{'qd': 'qd_pred'}})
explorer.trajectory, explorer.step = worst, errors['worst_step'][worst]
explorer.tab.zoom.value = (0, 60)""",
    "rejections": f"explorer = dx.explore({HOPPER}); explorer.open_tab('Rejections')",
}

with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
    for name, cell in CELLS.items():
        with lab.notebook(
            f"import dynexplore as dx\n{cell}\nexplorer", width=1300, height=1700, scale=1.25
        ) as page:
            page.wait_for_selector(".dx", timeout=120_000)
            settled(page)
            page.wait_for_timeout(4000)  # For the columns that are measured in the background.
            visible(page, ".jp-OutputArea-output .dx").first.screenshot(path=IMAGES / f"{name}.png")
