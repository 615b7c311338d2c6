"""Take the manual's screenshots in a real JupyterLab: ``python -m docs.screenshots``."""

import tempfile
from pathlib import Path
from typing import Any

from tests.support.lab import Desk, press_at_once, rectangles, running_lab, settled
from tests.support.manual import examples

IMAGES = Path(__file__).parent / "images"
ARM, HOPPER = "'data_samples/arm'", "'data_samples/hopper'"
SAMPLES = f"""dx.Samples(dx.open_dataset({ARM}).exclude(steps={{'0': [(30, 36)]}}, reason='dropped the block'), {{
    'image': dx.Take('observation.images.top', [-1, 0], size=(96, 96)),
    'state': dx.Take('observation.state', [-1, 0], normalize='mean_std'),
    'action': dx.Take('action', range(16), normalize='min_max'),
}})"""
GUIDE = "".join(code for code, _ in examples((IMAGES.parent / "guides/dynamics-model.md").read_text()))
TROUBLED = "dx.open_dataset('data_samples/troubled')"
MEASURED = "explorer.state.measuring.start(); explorer.state.measuring.wait()"
CELLS = {
    "overview": f"explorer = dx.explore({TROUBLED}); {MEASURED}",
    "trajectories": f"""explorer = dx.explore({ARM}); {MEASURED}
explorer.trajectory = '8'
explorer.open_tab('Trajectories')""",
    "gallery": f"explorer = dx.explore({ARM}, moments=dx.similar({ARM}, '3', 60))",
    "compare": f"""data = {TROUBLED}
explorer = dx.explore({{'before': data.select(data.ids[:20]), 'after': data.select(data.ids[20:24])}})""",
    "masks": f"explorer = dx.explore({SAMPLES}); explorer.step = 22",
    "windows": f"""windows = dx.DynamicsWindowDataset({HOPPER}, 'train', 8, include_prefix=True, fields=['q'])
explorer = dx.explore(windows)
explorer.step = 4""",
    "overlay": f"""{GUIDE}
explorer = dx.explore(held_out, overlay={{'qd': 'qd_pred'}})
explorer.trajectory, explorer.step = worst, errors['worst_step'][worst]""",
    "rejections": f"explorer = dx.explore({HOPPER}); explorer.open_tab('Rejections')",
}


def review(page: Any) -> None:
    """Give three verdicts, trim the next trajectory and label two of its spans."""
    press_at_once(page, "1", "1", "2", " ", "t")
    for first, last, task in ((43, 67, "reach for the block"), (68, 91, "close the gripper")):
        press_at_once(
            page, "Home", *["ArrowRight"] * first, "[", *["ArrowRight"] * (last - first), "]", "Enter"
        )
        page.keyboard.type(f"{task}\n")
    press_at_once(page, *["ArrowLeft"] * 29)
    page.locator(".dx-label").fill("")
    page.keyboard.press("Escape")


with (
    tempfile.TemporaryDirectory() as folder,
    running_lab(Path(folder)) as lab,
    lab.notebook(*Desk.CELLS, run=0, scale=1.25) as page,
):
    desk = Desk(lab, page)
    for name, cell in CELLS.items():
        page.set_viewport_size({"width": 1300, "height": 1700})
        desk.run(f"import dynexplore as dx\n{cell}\ndisplay(explorer)", 0)
        page.wait_for_selector(".dx", timeout=120_000)
        settled(page)
        if name == "trajectories":
            review(page)
        page.wait_for_timeout(2000)  # For the pictures, which are sent in the background.
        box = rectangles(page, ".dx")[0]
        clip = {
            "x": box["x"] - 8,
            "y": box["y"],
            "width": box["width"] + 12,
            "height": box["height"] + 4,
        }
        page.screenshot(path=IMAGES / f"{name}.png", clip=clip)
        desk.ask("explorer.state.history.draft.discard()")
        assert desk.clear() == []
