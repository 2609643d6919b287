"""Which folders are splits, and which are classes or scenes that only sound like one."""

import functools
from collections.abc import Mapping
from pathlib import Path

from detops.data.names import is_generic, role_of, split_in

_ROLES = {"train", "val", "test"}


class SplitFolders:
    """`subfolders` has the names in each folder, and must be complete before the first question."""

    def __init__(self, subfolders: Mapping[Path, list[str]], root: Path) -> None:
        self._subfolders, self._root = subfolders, root
        self.split_of = functools.cache(self._split_of)
        self._among = functools.cache(self._splits_among)
        self._is_divided = functools.cache(self._holds_only_splits)

    def role_of(self, folder: Path) -> str | None:
        split = self.split_of(folder)
        return split and role_of(split)

    def roles(self) -> set[str | None]:
        """Of all folders."""
        return set(map(self.role_of, self._subfolders))

    def _split_of(self, folder: Path) -> str | None:
        """The outermost split on the way to `folder`, unless that is itself divided into splits."""
        found = None
        for above in (*reversed(folder.parents), folder):
            split = self._among(above.parent).get(above.name)
            if split and (found is None or self._is_divided(above.parent)):
                found = split
        return found

    def _splits_among(self, parent: Path) -> dict[str, str]:
        """`cats_train` is a split beside `cats_test` or `val`, `test_tube` none beside `beaker`."""
        parsed = {name: split_in(name) for name in self._subfolders.get(parent, [])}
        roles: dict[tuple[str, ...], set[str]] = {}
        for split, others in parsed.values():
            if split:
                roles.setdefault(others, set()).add(role_of(split))
        alone = len(parsed) == 1 and (parent == self._root or is_generic(parent.name))
        has_classes = any(others and not split for split, others in parsed.values())
        lacking = _ROLES - roles[()] if () in roles and not has_classes else set()
        return {
            name: split
            for name, (split, others) in parsed.items()
            if split
            if not others or alone or len(roles[others]) > 1 or role_of(split) in lacking
        }

    def _holds_only_splits(self, parent: Path) -> bool:
        parsed = [split_in(name) for name in self._subfolders[parent]]
        roles = {role_of(split) for split, others in parsed if split and not others}
        has_classes = any(others for _, others in parsed)
        return {"train", "val"} <= roles or ({"train", "test"} <= roles and not has_classes)
