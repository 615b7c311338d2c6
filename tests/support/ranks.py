"""What each real rank does under torchrun: ``python -m tests.support.ranks FOLDER``. The jobs are in ``jobs.json``."""

import datetime
import itertools
import json
import sys
from pathlib import Path

import torch.distributed as dist

import dynexplore as dx


def index(rank, patterns, indices=None):
    library = dx.MotionLibrary(patterns[rank % len(patterns)], indices and indices[rank % len(indices)])
    built = dx.MotionIndex.build(library)
    return {"state": built.state_dict(), "offset": built.offset_for(library), "names": library.motion_files}


def train(rank, store, steps, state=None, workers=0):
    loader = dx.DynamicsWindowDataset(store, "train", 3).loader(8, seed=4, num_workers=workers)
    if state:
        loader.load_state_dict(state)
    batches = itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps)
    return {
        "seen": [batch["transitions"]["gear"][:, 0].tolist() for batch in batches],
        "state": loader.state_dict(),
    }


def quota(rank, store):
    dx.TrajectorySource(store, obs="q", actions="action", step_dt=1).configure_sampling_budget(1, 1)


def outcome(rank, name, options):
    try:
        return globals()[name](rank, **options)
    except (ValueError, RuntimeError) as error:
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
    folder, rank = Path(sys.argv[1]), dist.get_rank()
    results = {
        key: outcome(rank, *job) for key, job in json.loads((folder / "jobs.json").read_text()).items()
    }
    (folder / f"rank-{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()
