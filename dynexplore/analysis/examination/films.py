"""Where the widgets import ``examined_bytes`` from."""

from dynexplore.analysis.examination.budget import examined_bytes as examined_bytes
