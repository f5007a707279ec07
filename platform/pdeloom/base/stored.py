"""Reading and version-checking the JSON header of a dataset, model or checkpoint."""

import json
from typing import Any

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location


def read_header(file: Location, format_name: str, version: int, if_missing: str) -> dict[str, Any]:
    """The file's content, if it is of this format and of this version or an earlier one."""
    try:
        content = json.loads(file.read())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise UsageError(if_missing) from None
    except ValueError as error:
        raise UsageError(f"{file} is damaged ({error}). Restore it from a copy.") from None
    if not isinstance(content, dict) or content.get("format") != format_name:
        raise UsageError(f"{file} is not a {format_name} file. Check the path.")
    if content.get("version") not in range(1, version + 1):
        raise UsageError(
            f"{file} has format version {content.get('version')}, and this pdeloom reads "
            f"up to version {version}. Upgrade pdeloom."
        )
    return content
