from .signals import trajectory as trajectory
from .splits import split_channel as split_channel
from .splits import split_lengths as split_lengths
from .splits import split_sizes as split_sizes
from .windows import window as window
from .windows import window_slots as window_slots
