"""The store's root `zarr.json`. Replacing that one file commits everything that it lists."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibra.interfaces.values import InputError
from calibra.store.files import replace_file, sync_folder

FORMAT = 1
_FILE = "zarr.json"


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
            root = json.loads((store / _FILE).read_bytes())
            version = root["attributes"]["calibra_format"]
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            found = "this is not a calibra store" if store.exists() else "there is no such store"
            raise InputError(f"{store}: {found}. Name the .zarr folder that calibra run writes.") from None
        if version > FORMAT:
            raise InputError(f"{store}: its format is {version}, and this calibra reads {FORMAT}. Upgrade calibra.")
        return cls(root["attributes"]["journal"], root["consolidated_metadata"]["metadata"])

    def commit(self, store: Path, *, journal: int, written: Iterable[str] = (), without: Iterable[str] = ()) -> "Root":
        """The root that also lists the groups just `written`, and no longer those `without`."""
        # zarr's own consolidation takes two writes, and would list a half-written group.
        stale = {*written, *without}
        nodes = {path: node for path, node in self.nodes.items() if path.partition("/")[0] not in stale}
        for group in written:
            for file in (store / group / _FILE, *sorted((store / group).glob(f"*/{_FILE}"))):
                nodes[file.parent.relative_to(store).as_posix()] = json.loads(file.read_bytes())
        listing = {"kind": "inline", "must_understand": False, "metadata": nodes}
        self.write_group(store, {"calibra_format": FORMAT, "journal": journal}, consolidated_metadata=listing)
        return Root(journal, nodes)

    @classmethod
    def write_group(cls, folder: Path, attributes: dict[str, Any], consolidated_metadata: Any = None) -> None:
        node = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        cls.write_node(
            folder, node | ({"consolidated_metadata": consolidated_metadata} if consolidated_metadata else {})
        )
        sync_folder(folder)

    @staticmethod
    def write_node(folder: Path, node: dict[str, Any]) -> None:
        replace_file(folder / _FILE, json.dumps(node).encode())
