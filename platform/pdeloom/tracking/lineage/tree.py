"""The tree from a model to its runs, code, data and parents."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from pdeloom.base.storage import redact
from pdeloom.emulator.card import Card, DataRecord

Kind = Literal["model", "run", "sweep", "code", "dataset", "recipe", "file"]
# unchecked: there is no telling. differs: so it is, and that is no fault.
Status = Literal["ok", "changed", "missing", "unchecked", "differs"]


@dataclass
class Node:
    kind: Kind
    name: str
    # The facts in a few words.
    summary: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)
    # What verification found, and why.
    status: Status | None = None
    finding: str = ""

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Node"]]:
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)

    @property
    def verdict(self) -> str:
        return ": ".join(filter(None, (self.status, self.finding)))


def model_tree(reference: str, weights_sha256: str, card: Card) -> Node:
    summary = f"weights {weights_sha256[:12]}"
    if card.validation_nrmse is not None:
        summary += f", validation nRMSE {card.validation_nrmse:.4g}"
    elif card.validation_rel_l2 is not None:
        summary += f", validation relative L2 {card.validation_rel_l2:.4g}"
    summary += ", kept its parent's weights" * card.kept_parent_weights
    facts = {
        "weights_sha256": weights_sha256,
        **card.model_dump(include={"validation_nrmse", "validation_rel_l2"}),
    }
    model = Node("model", redact(reference), summary, facts | {"errors": card.errors})
    inputs = [Node("sweep", card.sweep_run_id)] if card.sweep_run_id else []
    inputs += [_code(card.code)] if card.code else []
    inputs += map(_dataset, card.datasets)
    if parent := card.parent:
        inputs.append(model_tree(parent.reference, parent.weights_sha256, parent.card))
    if card.run_id is None:
        model.children = inputs
    else:
        summary = ", ".join(filter(None, (card.name, f"step {card.step}")))
        facts = {"experiment": card.name, "step": card.step}
        model.children = [Node("run", card.run_id, summary, facts, inputs)]
    return model


def _code(tags: dict[str, str]) -> Node:
    facts = {
        "digest": tags.get("pdeloom.code"),
        "commit": tags.get("mlflow.source.git.commit"),
        "uncommitted": tags.get("pdeloom.uncommitted") == "true",
    }
    summary = f"source digest {facts['digest']}"
    if facts["commit"]:
        summary += f", commit {str(facts['commit'])[:12]}"
        summary += " with uncommitted changes" if facts["uncommitted"] else ""
    return Node("code", f"pdeloom {tags.get('pdeloom.version')}", summary, facts)


def _dataset(record: DataRecord) -> Node:
    origins = [
        Node("file", file["location"], f"{file['bytes']:,} bytes, {file['sha256'][:12]}", file)
        for file in record.files
    ]
    if record.recipe:
        facts = {"digest": record.recipe_digest, "recipe": record.recipe}
        origins.append(Node("recipe", record.recipe["name"], f"digest {facts['digest']}", facts))
    summary = f"digest {record.digest}"
    if record.trajectories:
        summary += f", trained on {sum(record.trajectories.values()):,} trajectories"
    facts = {"digest": record.digest, "trajectories": record.trajectories}
    return Node("dataset", record.uri, summary, facts, origins)
