"""``record``: a store of Gymnasium episodes, in one call."""

from collections import Counter
from contextlib import closing

from tqdm.auto import tqdm

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import open_dataset
from dynexplore.io import files
from dynexplore.recording.buffer import Checks
from dynexplore.recording.recorder import KEPT_PER_REASON, CandidateWriter
from dynexplore.recording.rollouts import EnvLike, Policy, Rollouts
from dynexplore.store.manifest import MANIFEST, PROGRESS
from dynexplore.store.verifying import load_manifest
from dynexplore.store.writer import DynamicsShardWriter


def record(
    env: EnvLike,
    root: files.PathLike,
    *,
    episodes: int,
    policy: Policy | None = None,
    checks: Checks = None,
    num_envs: int = 1,
    seed: int = 0,
    resume: bool = False,
    batched: bool = False,
    max_rejections: int = 200,
    keep_rejected: int = KEPT_PER_REASON,
    trajectories_per_shard: int = 64,
    progress: bool = True,
) -> TrajectorySet:
    """Record the first ``episodes`` accepted episodes, in order of starting, and return the store.

    It holds the states ``obs`` (and for MuJoCo ``q`` and ``qd``), and ``action``, ``reward``, ``terminated``
    and ``truncated``. Replaying an episode's actions from the seed in its metadata gives its states.

    Args:
        env: A Gymnasium ID, or a function that makes an environment.
        policy: ``policy(observation)``, or ``policy(observation, rng)`` to get the episode's own NumPy
            generator. By default, random actions.
        checks: See ``dx.checks``. Non-finite data is always rejected.
        num_envs: Environments played side by side. The episodes do not depend on it.
        seed: Runs with different seeds share no episode.
        resume: Go on from what ``root`` has committed, if anything.
        batched: Call the policy once a step, with the running environments' stacked observations and generators.
        max_rejections: Stop with a RuntimeError after this many rejections in a row.
        keep_rejected: How many rejected episodes keep their data, for each check and reason.
        trajectories_per_shard: How many accepted episodes a kill can cost.
    """
    episodes, root = arguments.integer("episodes", episodes, 1), files.absolute(root)
    max_rejections = arguments.integer("max_rejections", max_rejections, 1)
    # A policy that fails at once leaves an empty store behind. Trying again must not need resume=True.
    resume = (root / MANIFEST).exists() and (resume or _is_untouched(load_manifest(root)))
    with (
        closing(Rollouts(env, policy, checks, num_envs, seed, batched)) as rollouts,
        DynamicsShardWriter(root, rollouts.describe(), trajectories_per_shard, resume=resume) as writer,
    ):
        candidates = CandidateWriter(writer, keep_rejected)
        ledger = candidates.ledger
        if ledger.get("seed", seed) != seed and ledger["next_candidate"]:
            raise ValueError(
                f"{root} was recorded with seed {ledger['seed']}, not {seed}. Record apart and merge."
            )
        ledger["seed"], streak = seed, 0
        with tqdm(
            desc="Recording",
            total=episodes,
            initial=ledger["accepted"],
            unit=" episodes",
            disable=not progress,
            delay=0.5,
        ) as bar:
            for candidate in rollouts.play(ledger["next_candidate"], episodes - ledger["accepted"]):
                accepted = candidates.enter(candidate)
                streak = 0 if accepted else streak + 1
                bar.set_postfix(rejected=ledger["rejected"], refresh=False)
                bar.update(accepted)
                if streak >= max_rejections:
                    causes = Counter(
                        (entry["source"], entry["reason"]) for entry in ledger["rejections"][-streak:]
                    )
                    [((source, reason), times)] = causes.most_common(1)
                    raise RuntimeError(
                        f"Stopped after {streak} rejected attempts in a row; check {source!r} rejected {times} "
                        f"({reason}). See dx.explore({str(root)!r}), or raise max_rejections."
                    )
    return open_dataset(root)


def _is_untouched(manifest: Json) -> bool:
    return not manifest["shards"] and not manifest.get(PROGRESS, {}).get("next_candidate")
