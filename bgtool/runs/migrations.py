"""Runs of earlier formats, as the present one would have stored them."""

import math

from torch import Tensor

from bgtool.config import Settings, merged
from bgtool.runs.store import Record


def current_run(manifest: Record, settings: Settings) -> tuple[Record, Settings]:
    if manifest["format_version"] < 5:
        settings = merged(settings, {"fine_world": {"norm": False}})
    if manifest["format_version"] >= 3:
        return manifest, settings
    # The stored label could disagree with what was trained.
    chained = settings.get("branches", {}).get("chained", True)
    chosen = "paper" if not chained else "actor" if manifest.get("proposer") == "actor" else "diffusion"
    found = manifest["calibration"]
    reasons = ["This run was fitted by an earlier release, which tried less. Fit again for a verdict on its rows."]
    if found["trust"] < 0.5:  # Such runs added a few short chains.
        reasons.insert(0, "Its models were too inexact for whole chains.")
        found = found | {"trust": 0.0, "reach": round(2 * found["trust"] * found["episode_limit"])}
    added = {
        "chosen_method": chosen,
        "verdict": "use" if found["trust"] else "skip",
        "reasons": reasons,
        "reward": None,
    }
    return manifest | added | {"calibration": found}, settings | {"method": "chain" if chained else "paper"}


def current_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Scales that were not yet measured get the values that have no effect."""
    mean = weights["scales.state_mean"]
    neutral = {"clipped": mean.isnan(), "unit_vectors": mean.new_zeros(0, len(mean)), "return_base": mean.new_zeros(())}
    neutral["paying_range"] = mean.new_tensor([[-math.inf], [math.inf]]).repeat(1, len(mean))
    neutral |= {"place_bounds": mean.new_zeros(2, 0), "place_levels": mean.new_zeros(0)}
    owners = [name.removesuffix("state_mean") for name in weights if name.endswith("scales.state_mean")]
    weights = {owner + name: value for owner in owners for name, value in neutral.items()} | weights
    # Before format 4, one flag stood for both ends of a column's range.
    return weights | {f"{owner}clipped": weights[f"{owner}clipped"].expand(2, -1).clone() for owner in owners}
