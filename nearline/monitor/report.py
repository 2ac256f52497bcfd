"""The dashboard as one file that opens offline."""

from pathlib import Path
from tempfile import TemporaryDirectory

from nearline.monitor.dashboard import Dashboard
from nearline.monitor.page import offline_page
from stream.atomic import publish
from stream.errors import NearlineError


def write_report(run: str | Path, out: str | Path | None = None) -> Path:
    """Returns the file's path, by default `report.html` in the run. It appears whole."""
    dashboard = Dashboard(run)
    path = Path(run) / "report.html" if out is None else Path(out)
    if path.exists() and not path.is_file():
        raise NearlineError(f"{path} is not a file: give the report's name, such as report.html")
    data, (users, is_all) = dashboard.data(), dashboard.some_users()
    page = offline_page(data | {"users": {"held": len(users), "all": is_all}}, users)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A draft of its own, since two reports may be under way at once.
        with TemporaryDirectory(prefix=".report", dir=path.parent) as folder:
            draft = Path(folder) / "draft"
            draft.write_text(page, encoding="utf-8")
            publish(draft, path)
    except OSError as error:
        raise NearlineError(
            f"cannot write {path} ({error.strerror}): choose another place with --out"
        ) from error
    return path
