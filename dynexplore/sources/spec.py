"""SequenceSpecCfg: which contexts to draw."""

from dataclasses import KW_ONLY, dataclass

from dynexplore._base import arguments

MAX_SLOTS = 1 << 20


@dataclass(frozen=True)
class SequenceSpecCfg:
    """A context has ``H + F - 1`` slots, with its anchor at position ``H - 1``.

    Attributes:
        history_length: H, the steps up to and including the anchor.
        prediction_horizon: F, the steps from the anchor on, which the loss covers.
        sampling_mode: ``"episode"``, or ``"segment"`` to keep a context inside one accepted segment.
        generations: Use only steps of these generations.
        weighting: ``"episode"`` makes every episode equally likely, and ``"frame"`` every step.
    """

    history_length: int = 2
    prediction_horizon: int = 64
    sampling_mode: str = "episode"
    generations: tuple[int, ...] | None = None
    _: KW_ONLY
    weighting: str = "episode"

    def __post_init__(self) -> None:
        for name in ("history_length", "prediction_horizon"):
            object.__setattr__(self, name, arguments.integer(name, getattr(self, name), 1))
        if self.slots > MAX_SLOTS:
            raise ValueError(f"A context may have {MAX_SLOTS:,} slots; H + F - 1 is {self.slots:,}.")
        arguments.one_of("sampling_mode", self.sampling_mode, ("episode", "segment"))
        arguments.one_of("weighting", self.weighting, ("episode", "frame"))
        if self.generations is not None:
            if not isinstance(self.generations, tuple) or not self.generations:
                raise ValueError(f"generations must be None or a nonempty tuple; got {self.generations!r}.")
            numbers = tuple(
                arguments.integer("Each of generations", number, 1) for number in self.generations
            )
            object.__setattr__(self, "generations", numbers)

    @property
    def slots(self) -> int:
        return self.history_length + self.prediction_horizon - 1

    @property
    def offsets(self) -> range:
        """Each slot's distance from the anchor."""
        return range(1 - self.history_length, self.prediction_horizon)


def checked_spec(spec: object) -> SequenceSpecCfg:
    if not isinstance(spec, SequenceSpecCfg):
        raise TypeError(f"spec must be a SequenceSpecCfg; got {type(spec).__name__}.")
    return spec
