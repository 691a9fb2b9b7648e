"""The store's root `zarr.json`. Replacing that one file commits everything that it lists."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibra.interfaces.values import InputError
from calibra.store.files import replace_files

FORMAT = 1
METADATA = "zarr.json"


@dataclass(frozen=True)
class Root:
    """What has been published."""

    journal: int
    """The first journal file that is not yet part of the groups."""
    nodes: dict[str, Any]
    """The zarr metadata of each group and array, by path."""

    @property
    def groups(self) -> list[str]:
        return [path for path in self.nodes if "/" not in path]

    def arrays(self, group: str) -> list[str]:
        return [path.partition("/")[2] for path in self.nodes if path.startswith(f"{group}/")]

    @classmethod
    def read(cls, store: Path) -> "Root":
        try:
            root = json.loads((store / METADATA).read_bytes())
            version = root["attributes"]["calibra_format"]
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            found = "this is not a calibra store" if store.exists() else "there is no such store"
            raise InputError(f"{store}: {found}. Name the .zarr folder that calibra run writes.") from None
        if version > FORMAT:
            raise InputError(f"{store}: its format is {version}, and this calibra reads {FORMAT}. Upgrade calibra.")
        return cls(root["attributes"]["journal"], root["consolidated_metadata"]["metadata"])

    def commit(self, store: Path, journal: int, files: Mapping[str, bytes] = {}, without: Iterable[str] = ()) -> "Root":
        """The root that also lists the nodes among `files`, which are in place, and no longer the groups `without`."""
        # zarr's own consolidation takes two writes, and would list a half-written group.
        dropped = set(without)
        nodes = {path: node for path, node in self.nodes.items() if path.partition("/")[0] not in dropped}
        for name, content in files.items():
            if name.endswith(f"/{METADATA}"):
                nodes[name.removesuffix(f"/{METADATA}")] = json.loads(content)
        root = group_node({"calibra_format": FORMAT, "journal": journal})
        root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": nodes}
        replace_files(store, {METADATA: json.dumps(root).encode()})
        return Root(journal, nodes)


def group_node(attributes: dict[str, Any]) -> dict[str, Any]:
    """A zarr group's metadata."""
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}
