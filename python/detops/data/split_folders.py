"""Which folders are splits, and which are classes or scenes that only sound like one."""

import functools
from collections.abc import Mapping
from pathlib import Path

from detops.data.names import is_generic, role_of, split_in


class SplitFolders:
    """`subfolders` has the names in each folder, and must be complete before the first question."""

    def __init__(self, subfolders: Mapping[Path, list[str]], root: Path) -> None:
        self._subfolders, self._root = subfolders, root
        self.split_of = functools.cache(self._split_of)
        self._among = functools.cache(self._splits_among)

    def role_of(self, folder: Path) -> str | None:
        split = self.split_of(folder)
        return split and role_of(split)

    def roles(self) -> set[str | None]:
        """Of all folders."""
        return set(map(self.role_of, self._subfolders))

    def _split_of(self, folder: Path) -> str | None:
        """The outermost split on the way to `folder` that has another beside it, or else any."""
        lone = None
        for above in (*reversed(folder.parents), folder):
            splits = self._among(above.parent)
            if (split := splits.get(above.name)) and len(set(splits.values())) > 1:
                return split
            lone = lone or split
        return lone

    def _splits_among(self, parent: Path) -> dict[str, str]:
        """`cats_train` is a split beside `cats_test`, but `test_tube` is none beside `beaker`."""
        parsed = {name: split_in(name) for name in self._subfolders.get(parent, [])}
        roles: dict[tuple[str, ...], set[str]] = {}
        for split, others in parsed.values():
            if split:
                roles.setdefault(others, set()).add(role_of(split))
        alone = len(parsed) == 1 and (parent == self._root or is_generic(parent.name))
        return {
            name: split
            for name, (split, others) in parsed.items()
            if split and (not others or alone or len(roles[others]) > 1)
        }
