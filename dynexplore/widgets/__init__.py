"""The explorer: ipywidgets controls wired to ``analysis`` and ``plots``."""
