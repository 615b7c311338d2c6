"""Playing seeded episodes in Gymnasium environments.

The environments are plain ones, stepped side by side and reset here. No vector wrapper resets them
unasked, so a reset is never taken for a transition and the last state is the true one.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynexplore._base import arguments, extras
from dynexplore._base.arrays import as_array
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.recording.buffer import Candidate, Checks, EpisodeBuffer, first_rejection
from dynexplore.recording.context import EpisodeContext

EnvLike = str | Callable[[], Any]
Policy = Callable[..., Any]

SEEDS_PER_RUN = 10**9
MAX_EPISODE_STEPS = 1_000_000
# What each number of a MuJoCo joint means, by the joint's type: free, ball. The others have one number.
_POSITIONS = {0: ("x", "y", "z", "qw", "qx", "qy", "qz"), 1: ("qw", "qx", "qy", "qz")}
_VELOCITIES = {0: ("vx", "vy", "vz", "wx", "wy", "wz"), 1: ("wx", "wy", "wz")}


@dataclass
class _Rollout:
    """An episode that is being played, as candidate ``number``."""

    number: int
    observation: Any
    random: np.random.Generator
    steps: int = 0


class Rollouts:
    """Candidate n of run ``seed`` is played from the seed ``seed * 10**9 + n``, whatever ``num_envs`` is."""

    def __init__(
        self,
        env: EnvLike,
        policy: Policy | None,
        checks: Checks,
        num_envs: int,
        seed: int,
        batched: bool = False,
    ) -> None:
        self._gymnasium = gymnasium = extras.require("gymnasium", "sim")
        if not isinstance(env, str) and (isinstance(env, gymnasium.Env) or not callable(env)):
            raise TypeError(
                f"env must be an ID, or a function that makes an environment; got {type(env).__name__}."
            )
        self._seed, self._policy, self._batched = arguments.integer("seed", seed, 0), policy, batched
        self._takes_random = policy is not None and _required_arguments(policy) >= 2
        self._buffer = EpisodeBuffer(EpisodeContext(num_envs), checks)
        self._envs = [gymnasium.make(env) if isinstance(env, str) else env() for _ in range(num_envs)]
        if not isinstance(self._envs[0], gymnasium.Env):
            raise TypeError("env must make one plain gymnasium.Env. For several, pass num_envs.")
        if len({id(env.unwrapped) for env in self._envs}) < num_envs:
            raise ValueError("env gave the same environment twice. It must make a new one at each call.")

    def describe(self) -> Json:
        """The dataset's metadata. It leaves the seed out, so that runs with different seeds can be merged."""
        env, unwrapped = self._envs[0], self._envs[0].unwrapped
        metadata: Json = {"env": env.spec.id if env.spec else type(unwrapped).__name__}
        if isinstance(dt := getattr(unwrapped, "dt", None), int | float):
            metadata["dt"] = float(dt)
        if _is_mujoco(unwrapped):
            names = _mujoco_names(unwrapped.model)
            if env.action_space.shape != (len(names["action"]),):
                del names["action"]
            metadata |= {"channel_names": names, "units": {"q": "m, rad", "qd": "m/s, rad/s"}}
        return metadata

    def play(self, first: int, wanted: float) -> Iterator[Candidate]:
        """Candidates in order of starting, from number ``first`` until ``wanted`` have been accepted."""
        running: dict[int, _Rollout] = {}
        finished: dict[int, Candidate] = {}
        started = due = first  # The numbers of the next candidate to start, and of the next to yield.
        not_rejected = 0  # Episodes accepted or still playing. No more are started than are wanted.
        while running or not_rejected < wanted:
            for row in range(len(self._envs)):
                if row not in running and not_rejected < wanted:
                    running[row] = self._start(row, started)
                    started, not_rejected = started + 1, not_rejected + 1
            for row, candidate in self._buffer.judge(self._step(running)):
                number = running.pop(row).number
                # As if one row had played them all, so that neither resuming nor num_envs shows in the store.
                candidate.snapshot.update(env_id=0, episode=number + 1)
                finished[number] = candidate
                self._buffer.release(row)
                not_rejected -= first_rejection(candidate.snapshot) is not None
            while due in finished:
                yield finished.pop(due)
                due += 1

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _start(self, row: int, number: int) -> _Rollout:
        env, seed = self._envs[row], self._seed * SEEDS_PER_RUN + number
        with self._buffer.context.reset([row]):
            observation, _ = env.reset(seed=seed)
        # The environment draws from `seed` itself. The actions need other numbers, or they would repeat its noise.
        random = np.random.default_rng([seed, 1])
        env.action_space.seed(int(random.integers(2**63)))
        states = _stack([self._states(env, observation)])
        self._buffer.start(states, [row], ids=[f"seed_{seed}"], metadata=[{"seed": seed}])
        return _Rollout(number, observation, random)

    def _step(self, running: dict[int, _Rollout]) -> list[int]:
        """Advance every rollout by a step, and return the rows that ended."""
        transitions, states, ended = [], [], []
        for (row, rollout), proposed in zip(running.items(), self._actions(running), strict=True):
            env = self._envs[row]
            action = self._cast(env.action_space, proposed)  # What is stored is exactly what was applied.
            recorded = {"action": _copied(action, env.action_space)}
            rollout.observation, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                rollout.observation = _final_observation(env, rollout.observation, info)
            outcome = {
                "reward": np.float64(reward),
                "terminated": bool(terminated),
                "truncated": bool(truncated),
            }
            transitions.append(recorded | outcome)
            states.append(self._states(env, rollout.observation))
            rollout.steps += 1
            if terminated or truncated:
                ended.append(row)
            elif rollout.steps >= MAX_EPISODE_STEPS:
                raise RuntimeError(
                    f"An episode has run for {rollout.steps:,} steps. Wrap the environment in TimeLimit."
                )
        self._buffer.step(_stack(transitions), _stack(states), list(running))
        return ended

    def _actions(self, running: dict[int, _Rollout]) -> Any:
        if self._policy is None:
            return [self._envs[row].action_space.sample() for row in running]
        if self._batched:
            observations, randoms = zip(
                *((rollout.observation, rollout.random) for rollout in running.values()), strict=True
            )
            return as_array(self._ask(self._policy, np.stack(observations), randoms))
        return [self._ask(self._policy, rollout.observation, rollout.random) for rollout in running.values()]

    def _ask(self, policy: Policy, observation: Any, random: Any) -> Any:
        return policy(observation, random) if self._takes_random else policy(observation)

    def _cast(self, space: Any, action: Any) -> Any:
        if isinstance(space, self._gymnasium.spaces.Dict):
            return {key: self._cast(part, action[key]) for key, part in space.items()}
        if isinstance(space, self._gymnasium.spaces.Tuple):
            return tuple(self._cast(part, member) for part, member in zip(space, action, strict=True))
        given = as_array(action)
        with np.errstate(invalid="ignore"):
            values = given.astype(space.dtype)
        if values.dtype.kind != "f" and (values != given).any():
            raise ValueError(f"The policy gave {given}, but the actions of {space} are whole numbers.")
        if values.shape != space.shape:
            raise ValueError(
                f"The policy gave an action of shape {values.shape}; the space's is {space.shape}."
            )
        return values[()]

    def _states(self, env: Any, observation: Any) -> dict[str, Any]:
        unwrapped, states = env.unwrapped, {"obs": _copied(observation, env.observation_space)}
        return states | (
            {"q": unwrapped.data.qpos.copy(), "qd": unwrapped.data.qvel.copy()}
            if _is_mujoco(unwrapped)
            else {}
        )


def _final_observation(env: Any, observation: Any, info: Mapping[str, Any]) -> Any:
    """An episode's last observation. An environment that resets within ``step`` has put it in ``info``."""
    key = next(
        (key for key in ("final_obs", "final_observation", "terminal_observation") if key in info), None
    )
    mode = env.metadata.get("autoreset_mode")
    if key is None and getattr(mode, "value", mode) != "SameStep":
        return observation
    if key is None or _is_mujoco(env.unwrapped):
        lost = (
            "its last observation is not in info['final_obs']"
            if key is None
            else "its last q and qd are gone"
        )
        raise ValueError(
            f"This environment resets within step, and {lost}. Record one that waits for reset()."
        )
    return info[key]


def _is_mujoco(unwrapped: Any) -> bool:
    return hasattr(getattr(unwrapped, "data", None), "qpos") and hasattr(unwrapped, "model")


def _mujoco_names(model: Any) -> dict[str, list[str]]:
    joints = [(model.joint(n).name or f"joint{n}", int(model.jnt_type[n])) for n in range(model.njnt)]
    names = {
        key: [f"{name}.{part}" if part else name for name, kind in joints for part in parts.get(kind, ("",))]
        for key, parts in (("q", _POSITIONS), ("qd", _VELOCITIES))
    }
    driven = [
        joints[model.actuator_trnid[n, 0]][0] if model.actuator_trntype[n] == 0 else f"actuator{n}"
        for n in range(model.nu)
    ]
    return names | {"action": [model.actuator(n).name or driven[n] for n in range(model.nu)]}


def _copied(value: Any, space: Any) -> Any:
    """A space's value as an array or, for a Dict or a Tuple, a dict of such. Environments reuse their buffers."""
    members = getattr(space, "spaces", None)
    if isinstance(members, tuple):
        value, members = dict(enumerate(value)), dict(enumerate(members))
    if isinstance(value, Mapping):
        parts = {str(k).replace("/", "."): _copied(v, (members or {}).get(k)) for k, v in value.items()}
        if len(parts) < len(value):
            raise ValueError(f"The keys {some(value)} are not distinct once / is written as a dot.")
        return parts
    array = np.array(value)
    # A reset may give int where a step gives int32.
    return array.astype(space.dtype) if array.dtype.kind in "iu" and space is not None else array


def _stack(rows: list[Any]) -> Any:
    return (
        {name: _stack([row[name] for row in rows]) for name in rows[0]}
        if isinstance(rows[0], dict)
        else np.stack(rows)
    )


def _required_arguments(policy: Policy) -> int:
    parameters = inspect.signature(getattr(policy, "forward", policy)).parameters.values()
    return sum(
        p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters
    )
