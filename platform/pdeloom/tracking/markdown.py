"""Text and links for the descriptions that MLflow's pages show."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

from pdeloom.base.storage import redact
from pdeloom.evaluation.verdict import rank

# Without this, MLflow's pages show traces of language models, and hide runs and the registry.
VIEW = "?workflowType=machine_learning"
# The width of MLflow's columns for descriptions and tags.
LIMIT = 5000


def run_link(text: str, experiment: str, run_id: str, page: str = "") -> str:
    return f"[{text}](#/experiments/{experiment}/runs/{run_id}{page}{VIEW})"


def version_link(name: str, version: str) -> str:
    text = markdown_text(f"models:/{name}/{version}")
    return f"[{text}](#/models/{quote(name, '')}/versions/{version}{VIEW})"


def verdict_lines(verdicts: Mapping[str, str]) -> Iterator[str]:
    """A paragraph for each source, the worst first, in case the text is cut."""
    for name, sentence in sorted(verdicts.items(), key=lambda item: rank(item[1])):
        opening, _, rest = sentence.partition(":")
        yield f"**{opening}** on {markdown_text(name)}:{prose(rest)}\n"


def run_description(verdicts: Mapping[str, str], warnings: Iterable[str], links: str = "") -> str:
    lines = [f"{links}\n"] if links else []
    lines += [*verdict_lines(verdicts), *(f"- **Warning:** {prose(one)}" for one in warnings)]
    return shortened(lines, "There is more than fits here.")


def shortened(lines: Iterable[str], ending: str) -> str:
    """As many whole lines as MLflow takes, with `ending` if that is not all."""
    if len(text := "\n".join(lines)) <= LIMIT:
        return text
    return text[: LIMIT - len(ending) - 2].rpartition("\n")[0] + f"\n\n{ending}"


def markdown_text(text: str) -> str:
    """Markdown that shows exactly this, in a table's cell too."""
    text = redact(text)
    if re.fullmatch(r"[\w ./:@=+,-]+", text):
        return f"`{text}`"
    return prose(text)


def prose(text: str) -> str:
    """The same for sentences, which are not set as code."""
    return "".join(
        letter if letter.isalnum() or letter in " ,;()%'" else f"&#{ord(letter)};"
        for letter in redact(text)
    )
