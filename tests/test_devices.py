"""What must hold on a GPU. Most of it shows without one: on the meta device, or with tensors that act far away."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dynexplore as dx
from dynexplore.sampling.fetch.uploads import uploaded
from tests.support.contexts import episodes, source_of
from tests.support.data import ARM, assert_same, write_robomimic
from tests.support.ranks import torchrun

SPEC = dx.SequenceSpecCfg(2, 3)
TAKES = {"q": dx.Take("q", [-2, 0, 3], normalize="mean_std"), "action": range(4), "gear": 0}


class Far(torch.Tensor):
    """Like a GPU's tensor, it refuses NumPy. ``fetches`` gets an entry for each copy to the CPU."""

    is_cpu, fetches = False, []

    def __array__(self, *_, **__):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def to(self, device, **_):
        self.fetches.append(device)
        return self.as_subclass(torch.Tensor).clone()

    def numpy(self, *, force=False):
        return self.to("cpu, and wait").numpy() if force else self.__array__()


@pytest.fixture(params=["far", pytest.param("cuda", marks=pytest.mark.gpu)])
def far(request):
    Far.fetches.clear()
    return lambda values: (
        torch.tensor(values).cuda() if request.param == "cuda" else torch.tensor(values).as_subclass(Far)
    )


@pytest.fixture(params=["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def other(request):
    return request.param


class Uploads(TorchDispatchMode):
    """Lists the shape of each copy from the CPU to another device."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.ops.aten._to_copy.default and args[0].is_cpu and not result.is_cpu:
            self.shapes.append(tuple(result.shape))
        return result


def tensors_in(batch):
    return (
        [batch]
        if torch.is_tensor(batch)
        else [own for member in batch.values() if not isinstance(member, list) for own in tensors_in(member)]
    )


def test_indices_may_be_on_a_gpu(store, far):
    samples, source = dx.Samples(store, TAKES), source_of(episodes([[1] * 5] * 2))
    for dataset in (samples, dx.DynamicsWindowDataset(store, "train", 2), dx.mix({"a": samples})):
        assert_same(dataset.get_batch(far([3, 1])), dataset.get_batch([3, 1]))
    assert_same(
        source.peek_context(far([1, 0]), far([2, 3]), SPEC), source.peek_context([1, 0], [2, 3], SPEC)
    )


@pytest.mark.parametrize("kind", ["windows", "samples"])
def test_a_cached_batch_is_wholly_on_its_device_after_small_uploads(store, other, kind):
    def make(cache):
        if kind == "samples":
            return dx.Samples(store, TAKES, cache=cache)
        return dx.DynamicsWindowDataset(store, "train", 4, include_prefix=True, cache=cache)

    cached, indices = make(dx.Cache(other, 10**6)), np.arange(30)
    cached.get_batch(indices)
    with Uploads() as uploads:
        batch = cached.get_batch(indices)
    assert uploads.shapes == (
        [(10, 30), (30,)] if kind == "samples" else [(7, 30)]
    )  # The second is "sample".
    expected = make(None).get_batch(indices)
    forms = [[(own.shape, own.dtype) for own in tensors_in(each)] for each in (batch, expected)]
    assert forms[0] == forms[1] and {own.device.type for own in tensors_in(batch)} == {other}
    if other == "cuda":
        torch.testing.assert_close(tensors_in(batch), tensors_in(expected), check_device=False)


def test_slots_worked_out_on_a_device_are_those_of_the_plan(store, device):
    plan = dx.Samples(store, TAKES).plan(range(30))
    for slots in plan.slots.values():
        there = uploaded(plan.anchors.positions, slots, torch.device(device))
        assert_same([there.steps, there.real], [slots.steps, slots.real], device)


def test_the_default_device_changes_nothing(store, other):
    def results():
        samples = dx.Samples(
            ARM,
            {
                "image": dx.Take("observation.images.top", [0], size=(8, 8)),
                "action": dx.Take("action", range(3), pad=0, normalize="quantile"),
            },
        )
        source = dx.TrajectorySource(store, obs="q", actions="action", step_dt=1)
        stream = dx.SequenceDataset(
            source, SPEC, batch_size=4, generator=torch.Generator().manual_seed(0), max_batches=2
        )
        windows = dx.DynamicsWindowDataset(store, "train", 2)
        transitions = dx.presets.transitions(store, obs="q", action="action", reward="gear", n_step=2)
        return [
            next(iter(samples.loader(4))),
            dx.mix({"a": samples}).get_batch([1, 0]),
            list(windows.loader(8, num_workers=1)),
            list(stream.loader()),
            transitions.get_batch([0, 3]),
            dx.audit_loss(
                lambda a, b, real: ((a - b).abs() * real[..., None]).mean(), shape=(4, 5, 2)
            ).to_dict(),
        ]

    expected = results()
    torch.set_default_device(other)
    try:
        found = results()
    finally:
        torch.set_default_device(None)
    assert_same(found, expected)


@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.gpu
def test_a_gpus_generator_works_with_workers(store, context):
    source = dx.TrajectorySource(store, obs="q", actions="action", step_dt=1)
    stream = dx.SequenceDataset(source, SPEC, batch_size=4, generator=torch.Generator("cuda"), max_batches=2)
    options = {"num_workers": 1, "multiprocessing_context": context}
    assert len(list(torch.utils.data.DataLoader(stream, None, collate_fn=dict, **options))) == 2
    assert len(list(dx.Samples(store, TAKES).loader(15, generator=torch.Generator("cuda"), **options))) == 2


def test_no_worker_touches_a_generator_that_is_not_the_cpus(store):
    class OfAGpu:
        device = torch.device("cuda")

        def initial_seed(self):
            return 7

    source = dx.TrajectorySource(store, obs="q", actions="action", step_dt=1)
    stream = dx.SequenceDataset(source, SPEC, batch_size=4, generator=OfAGpu(), max_batches=2)
    assert len(list(torch.utils.data.DataLoader(stream, None, collate_fn=dict, num_workers=1))) == 2
    assert pickle.loads(pickle.dumps(stream)).generator.initial_seed() == 7
    assert len(list(dx.Samples(store, TAKES).loader(15, generator=OfAGpu(), num_workers=1))) == 2


def test_a_recorded_step_fetches_all_its_tensors_together(tmp_path, far):
    context = dx.EpisodeContext(2)
    with dx.EpisodeRecorder(context, dx.DynamicsShardWriter(tmp_path, {})) as recorder:
        with context.reset():
            pass
        recorder.start({"x": far([[0.0], [1.0]])}, far([0, 1]))
        recorder.step({"u": far([5.0]), "more": {"v": far([6])}}, {"x": far([[2.0]])}, far([1]))
        assert "cpu, and wait" not in Far.fetches and recorder.finish([1]) == [True]
    assert dx.open_dataset(tmp_path).read("episode_0", "x").tolist() == [[1], [2]]


def test_verdicts_stay_on_the_gpu_until_they_are_needed(far):
    context, mask = dx.EpisodeContext(3), far([True, False, True])
    with context.reset():
        pass
    for source, accepted in (
        ("first", mask),
        ("second", far([False, False, True])),
        ("third", [True, False, True]),
    ):
        with context.check(source) as finish:
            finish(accepted=accepted)
    mask.fill_(True)
    assert Far.fetches == []
    assert [list(row["rejections"]) for row in context.snapshot()] == [
        ["second"],
        ["first", "second", "third"],
        [],
    ]


@pytest.mark.torch_files
def test_each_of_two_ranks_takes_its_own_gpu_and_hashes_before_it_trains(tmp_path):
    for shard in range(2):
        torch.save({"motion_files": [f"walk{shard}"]}, tmp_path / f"clips_{shard}.pt")
    results = torchrun(
        tmp_path,
        2,
        gpus=("as_if_nccl", {"pattern": tmp_path / "clips_slurmrank.pt"}),
        state=("state_without_files", {"path": write_robomimic(tmp_path / "demo.hdf5", [4, 5])}),
    )
    assert results["gpus"] == [
        {"collectives": [f"cuda:{rank}"], "library": f"cuda:{rank}"} for rank in range(2)
    ]
    assert results["state"] == [9, 9]
