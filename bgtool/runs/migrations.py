"""Runs of earlier formats, as the present one would have stored them."""

from bgtool.config import Settings
from bgtool.runs.store import Record


def current_run(manifest: Record, settings: Settings) -> tuple[Record, Settings]:
    if manifest["format_version"] >= 3:
        return manifest, settings
    # The stored label could disagree with what was trained.
    chained = settings.get("branches", {}).get("chained", True)
    chosen = "paper" if not chained else "actor" if manifest.get("proposer") == "actor" else "diffusion"
    return manifest | {"chosen_method": chosen}, settings | {"method": "chain" if chained else "paper"}
