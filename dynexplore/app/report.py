"""One self-contained page about a dataset, made by running a notebook."""

import html
from pathlib import Path
from typing import Any

import nbconvert
import papermill

from dynexplore.data.decisions.file import holds_decisions
from dynexplore.datasets.opening import open_dataset
from dynexplore.io import files

NOTEBOOK = Path(__file__).with_name("report.ipynb")
# Every report begins like this, which is how an earlier one is told from a page of the user's.
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
"""
PAGE = """<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 14px/1.5 system-ui, sans-serif; color: #262626; max-width: 900px; margin: 24px auto; padding: 0 16px; }}
h1 {{ overflow-wrap: anywhere; }}
h2 {{ margin: 28px 0 8px; border-bottom: 1px solid #ddd; }}
table {{ border-collapse: collapse; border: 0; margin: 8px 0; font-size: 13px; font-variant-numeric: tabular-nums; }}
th, td {{ border: 0; border-bottom: 1px solid #eee; padding: 2px 16px 2px 0; }}
th, td {{ text-align: left !important; vertical-align: top; }}
tbody th {{ font-weight: normal; color: #666; }}
img {{ max-width: 100%; height: auto; }}
pre {{ white-space: pre-wrap; font: inherit; }}
.output_subarea {{ overflow-x: auto; }}
.anchor-link, .prompt {{ display: none; }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def _is_progress(output: dict[str, Any]) -> bool:
    """A progress bar is written to stderr, or else is a widget."""
    is_widget = "application/vnd.jupyter.widget-view+json" in output.get("data", {})
    return is_widget or output.get("name") == "stderr"


def _check_replaceable(output: Path) -> None:
    if output.exists():
        with output.open(encoding="utf-8", errors="replace") as page:
            if page.read(len(HEAD)) != HEAD:
                raise FileExistsError(
                    f"{output} exists and is not a report. Choose another name with -o, or pass --overwrite."
                )


def write_report(dataset: str, output: Path, *, overwrite: bool = False) -> None:
    """The page has figures and tables only, and asks the network for nothing. It replaces only a report."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so its name must end in .html; got {output.name}.")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {output.parent} for the report.")
    if not overwrite:
        _check_replaceable(output)
    name = open_dataset(dataset).name
    if not files.is_url(dataset) and holds_decisions(Path(dataset)):
        name = f"{name}, as in {Path(dataset).name}"
    try:
        notebook = papermill.execute_notebook(
            NOTEBOOK, None, {"dataset": dataset}, progress_bar=False, extra_arguments=["--log-level=ERROR"]
        )
    except papermill.PapermillExecutionError as error:
        raise ValueError(f"The report failed. {error.ename}: {error.evalue}") from error
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [shown for shown in cell.outputs if not _is_progress(shown)]
    notebook.metadata.pop("widgets", None)
    exporter = nbconvert.HTMLExporter(template_name="basic", exclude_input=True, exclude_output_prompt=True)
    page = HEAD + PAGE.format(title=html.escape(name), body=exporter.from_notebook_node(notebook)[0])
    if not overwrite:  # A page may have appeared while the notebook ran.
        _check_replaceable(output)
    with files.replacing(output) as draft:
        draft.write_text(page, "utf-8")
