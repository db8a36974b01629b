"""Nested observations, as Minari stores them and Gymnasium returns them."""

from collections.abc import Mapping, Sequence
from typing import Any


def leaves(tree: Any, path: str = "") -> dict[str, Any]:
    """The arrays in a nested observation, or the parts of its space, under keys such as `achieved_goal/kettle`."""
    if not isinstance(tree, Mapping | Sequence) or isinstance(tree, str | bytes | list):
        return {path: tree}
    branches = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    prefix = f"{path}/" if path else ""
    return {key: leaf for name, branch in branches for key, leaf in leaves(branch, f"{prefix}{name}").items()}
