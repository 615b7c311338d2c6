"""The table that ``Loader.profile`` returns."""

import pandas as pd

FORMATS = {
    "samples_per_second": "{:,.0f}".format,
    "waited": "{:.0%}".format,
    "cache_hits": "{:.0%}".format,
    "decoded_per_frame": "{:.2f}".format,
}


class Profile(pd.DataFrame):
    """A DataFrame that shows its advice in full."""

    def __repr__(self) -> str:
        numbers = self[list(FORMATS)].to_string(formatters=FORMATS, na_rep="-")
        return f"{numbers}\n{self['advice'].iloc[-1]}"

    def _repr_html_(self) -> str:
        return self.to_html(formatters=FORMATS, na_rep="-")
