"""The `bgtool` attribute of the files that bgtool writes."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from bgtool.data.containers import Container
from bgtool.errors import BgtoolError

ATTRIBUTE = "bgtool"
FORMAT_VERSION = 1
PROVENANCE_KEYS = ("infos/synthetic", "infos/source_row", "infos/filter_error")


class _Original(BaseModel):
    """What it takes to get an expanded file's input back."""

    model_config = ConfigDict(strict=True)
    rows: Annotated[int, Field(gt=0)]
    has_next_observations: bool
    is_minari: bool
    env: str | None
    episode_limit: int | None
    provenance: dict[str, Any]


class _Provenance(BaseModel):
    """The keys that reading depends on. Any others pass through."""

    model_config = ConfigDict(strict=True)
    format_version: Annotated[int, Field(gt=0)]
    env: str | None = None
    episode_limit: Annotated[int, Field(gt=0)] | None = None
    observation_keys: list[str] | None = None
    minari: dict[str, Any] | None = None
    target_return: FiniteFloat | None = None
    return_scale: Annotated[FiniteFloat, Field(gt=0)] | None = None
    asked_env: str | None = None
    original: _Original | None = None


def encode_provenance(provenance: dict[str, Any]) -> str:
    return json.dumps({**provenance, "format_version": FORMAT_VERSION})


def read_provenance(container: Container) -> dict[str, Any]:
    if ATTRIBUTE not in container.attributes:
        return {}
    try:
        provenance = json.loads(container.attributes[ATTRIBUTE])
        if provenance["format_version"] > FORMAT_VERSION:
            raise BgtoolError(
                f"{container.path} has format version {provenance['format_version']}, and this bgtool reads up to "
                f"{FORMAT_VERSION}. Upgrade bgtool."
            )
        _Provenance.model_validate(provenance)
    except (ValueError, TypeError, KeyError, RecursionError, ValidationError) as error:
        raise BgtoolError(
            f"The '{ATTRIBUTE}' attribute of {container.path} is damaged. Delete it, or write the file again."
        ) from error
    return provenance
