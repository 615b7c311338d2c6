"""The widget itself: named parts go to the browser, and events come back."""

import secrets
import threading
from collections.abc import Callable, Iterable, Mapping
from importlib.resources import files
from typing import Any

import anywidget
from IPython.display import display

from dynexplore._base.jsontext import Json
from dynexplore.widgets.core.markup import tag

_SOURCES = files("dynexplore.widgets") / "js"
_SCRIPTS = sorted((own for own in _SOURCES.iterdir() if own.name.endswith(".js")), key=lambda own: own.name)
STYLE = (_SOURCES / "style.css").read_text("utf-8")
NO_KERNEL = (
    "Run this cell to use the explorer. It needs a running kernel, and is not saved with the notebook."
)


class Page(anywidget.AnyWidget):
    """A widget whose state is a dict of named ``parts``, such as a tab's HTML or a clip of video.

    Since they are state and not messages, a page that is reloaded, or opens while a cell runs, has all of them.
    All goes through one comm, so the parts of one change arrive together, and events arrive in order.

    Args:
        inside: The page that this one is a tab of. It then has no comm of its own.
    """

    _esm = "\n".join(script.read_text("utf-8") for script in _SCRIPTS)
    _css = STYLE

    def __init__(self, inside: "Page | None" = None) -> None:
        self._inside, self._sending = inside, threading.Lock()
        self.parts: dict[str, Any] = {"hint": f"dx-hint-{secrets.token_hex(4)}"}
        self.on_display: Callable[[], None] = lambda: None
        self._is_ready = False
        super().__init__()

    def connect(self, receive: Callable[[Json], None]) -> None:
        """Open the comm. Until now the parts were only collected, so the browser starts with all of them."""
        self._is_ready = True
        self.on_msg(lambda _, event, __: receive(event))
        self.open()

    def open(self) -> None:
        if self._is_ready:  # ipywidgets calls this from the constructor, before there are any parts.
            super().open()

    def put(self, parts: Mapping[str, Any]) -> None:
        """Send those of these parts that have changed. None removes one. Any thread may call it."""
        with self._sending:
            old = self.parts
            changed = [
                name for name, new in parts.items() if old.get(name) is not new and old.get(name) != new
            ]
            self.parts = {name: part for name, part in (old | dict(parts)).items() if part is not None}
            if changed and self.comm is not None:
                self.send_state(changed)

    def get_state(
        self, key: str | Iterable[str] | None = None, drop_defaults: bool = False
    ) -> dict[str, Any]:
        if key is None:
            return dict(super().get_state(None, drop_defaults)) | self.parts
        names = [key] if isinstance(key, str) else list(key)
        traits = super().get_state([name for name in names if name in self.keys], drop_defaults)
        return {name: self.parts.get(name) for name in names} | dict(traits)

    def _ipython_display_(self) -> None:
        if self._inside is not None:
            self._inside._ipython_display_()
        elif self.comm is None:
            display({"text/plain": repr(self)}, raw=True)  # type: ignore[no-untyped-call]
        else:
            # A saved notebook shows this hint, which the living widget hides.
            hint = tag("p", tag("b", NO_KERNEL), css=self.parts["hint"])
            display({"text/html": hint, "text/plain": ""}, raw=True)  # type: ignore[no-untyped-call]
            display(self._repr_mimebundle_()[0], raw=True)  # type: ignore[no-untyped-call, index]
            self.on_display()
