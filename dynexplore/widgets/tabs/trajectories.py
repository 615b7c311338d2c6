"""The Trajectories tab: what happened in this one, and is it any good?

The page draws the list, the cameras, the plots and the decisions by itself. This tab gives it the controls around
them, and says which trajectories to send ahead.
"""

from dynexplore._base.wording import count
from dynexplore.analysis.overlays import Versus
from dynexplore.data.catalog import bare_name
from dynexplore.io import files
from dynexplore.widgets.controls.channels import ChannelPicker, camera_options
from dynexplore.widgets.controls.filters import Filters
from dynexplore.widgets.controls.inputs import Button, Check, Chips, Options, Select, plain_options
from dynexplore.widgets.controls.layout import body, group, island, row
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.scenes import SceneContent, Viewport
from dynexplore.widgets.core.sender import SendRequest
from dynexplore.widgets.core.view import Tab

EXACT_CHANNELS = 256
NEARBY = 50  # "Compare with" offers at least this many on either side.
AHEAD, BEHIND = 40, 2  # Trajectories that are sent to the page, as far as the budget goes.
COARSE_STEPS = 8  # The cursor is rounded to this, so that most of its moves change nothing in what is sent.
BUDGET, BUDGET_UNTIL_OPENED = 192 << 20, 32 << 20


class TrajectoriesTab(Tab):
    """A list to filter and go through, and the chosen trajectory's cameras and fields over time.

    Attributes:
        browser: The filters and the sort.
        picker, cameras: What is plotted, and the cameras on show.
        versus: Another trajectory to draw over this one.
        budget: The bytes of pictures and signals that the browser is sent ahead.
    """

    title = "Trajectories"

    def build(self) -> None:
        state = self.state
        self.budget, self._was_opened = BUDGET, False
        self.browser, self.picker = Filters(self), ChannelPicker(self)
        self.cameras = Chips(self, "shown-cameras", get=lambda: state.cameras, set=self._choose_cameras)
        self.versus = Select(
            self,
            "versus",
            "Compare with",
            options=self._others,
            get=lambda: state.versus.id if state.versus else None,
            set=lambda id: setattr(state, "versus", None if id in (None, state.trajectory) else Versus(id)),
        )
        self.exact = Check(self, "exactly", "Exact values at the cursor", False)
        self.similar = Button(
            self,
            "similar",
            "Find like moments",
            self._find_similar,
            "Show the moments of other trajectories that are most like this one",
        )

    @property
    def is_drawn_ahead(self) -> bool:
        return not files.is_remote(self.state.data.path)

    @property
    def code(self) -> str:
        """The line of Python that reads what is plotted first or, if nothing is, opens the dataset."""
        state = self.state
        if state.trajectory is None:
            return self.code_of(state.data)
        data = state.cleaned if state.trajectory in state.cleaned else state.data
        field = next(iter(state.channels), next(iter(state.data.fields), ""))
        return f"{self.code_of(data)}.read({state.trajectory!r}, {field!r})"

    def render(self) -> Markup:
        state, browser, id = self.state, self.browser, self.state.trajectory
        all_cameras = camera_options(state.data)
        listing = self.memo("filters", (state.listing, state.order, browser.resets()), self._filters)
        before = [listing, island("list")]
        if (why := browser.why_empty()) or id is None:
            return body(before, why)
        self._send_ahead(id)
        if len(all_cameras) > 1:
            before.append(group("Cameras", self.cameras.show(all_cameras)))
        main = [island("review"), island("cameras") if state.cameras else None, island("timeline")]
        after = [
            self.picker.show(),
            group("", self.memo("versus", (state.order, id, state.versus), self.versus.show)),
        ]
        shift = state.versus.shift if state.versus else 0
        moved = f"{count(abs(shift), 'step')} {'earlier' if shift > 0 else 'later'}"
        more = [
            markup.note(f"The other trajectory is drawn {moved}.") if shift else None,
            row(self.exact.show(), self.similar.show() if "Gallery" in self.window.titles else None),
            self.guarded(lambda: self._exact_values(id)) if self.exact.value else None,
            island("metadata"),
            self.memo("dataset", state.data.reader, self._about_the_dataset),
        ]
        return body(before, main, after, more)

    def _filters(self) -> Markup:
        browser = self.browser
        more = markup.details(
            "Filter and sort", browser.further(), browser.sort.show(), browser.descending.show()
        )
        return tag("div", row(browser.common()), more, row(browser.resets()), css="dx-filters")

    def _send_ahead(self, id: str) -> None:
        """Send the page this trajectory and then its neighbours, those likeliest to be opened next first."""
        state, window = self.state, self.window
        self._was_opened |= window.title == self.title
        ids, place = state.order.ids, state.order.places.get(id, -1)
        ahead = 1 if files.is_remote(state.data.path) else AHEAD
        following, preceding = ids[place + 1 : place + 1 + ahead], ids[max(0, place - BEHIND) : max(0, place)]
        request = SendRequest(
            state.data,
            id,
            [*following[:2], *(preceding[::-1] if ahead > 1 else ()), *following[2:]],
            SceneContent(state.channels, state.cameras, state.overlay, state.versus),
            Viewport(
                state.step // COARSE_STEPS * COARSE_STEPS,
                state.zoom,
                self.width,
                self.theme,
                window.screen.pixel_ratio,
            ),
            window.screen.codecs,
            self.budget if self._was_opened else min(self.budget, BUDGET_UNTIL_OPENED),
        )
        window.sender.send(request, in_background=window.is_displayed)

    def _choose_cameras(self, names: tuple[str, ...]) -> None:
        self.state.cameras = tuple(name for name in self.state.data.fields_of("picture") if name in names)

    def _others(self) -> Options:
        state = self.state
        ids = [*state.order.near(state.trajectory, NEARBY)[1], *([state.versus.id] if state.versus else [])]
        return [("nothing", None), *plain_options(dict.fromkeys(ids))]

    def _find_similar(self) -> None:
        self.window.tab("Gallery").show_similar(self.state.trajectory, self.state.step)
        self.window.open_tab("Gallery")

    def _exact_values(self, id: str) -> Markup:
        """Every channel of the plotted fields, in all its digits."""
        data, step, rows = self.state.data, self.state.step, []
        for name in self.state.channels:
            field, values = data.fields[name], data.read(id, name, step, step + 1).ravel()
            cells = [
                tag("span", tag("i", field.label(channel)), " ", str(value))
                for channel, value in enumerate(values[:EXACT_CHANNELS])
            ]
            if len(values) > EXACT_CHANNELS:
                cells.append(tag("span", f"and {len(values) - EXACT_CHANNELS:,} more"))
            rows.append((bare_name(name), markup.join(cells) or "the last state has no transition"))
        return markup.table((f"step {step:,} of {id}", "channel and value"), rows, "dx-exact")

    def _about_the_dataset(self) -> Markup:
        data = self.state.data
        fields = [
            (name, str(field.shape), field.dtype.name, field.unit or "", field.role or "")
            for name, field in data.fields.items()
        ]
        table = markup.table(("field", "row", "dtype", "unit", "role"), fields)
        return markup.join(
            markup.details("Metadata of the dataset", markup.json_tree(data.reader.catalog.metadata)),
            markup.details(count(len(fields), "field"), tag("div", table, css="dx-scroll")),
        )
