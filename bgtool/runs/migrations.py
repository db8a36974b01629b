"""Runs of earlier formats, as the present one would have stored them."""

from torch import Tensor

from bgtool.config import Settings
from bgtool.runs.store import Record


def current_run(manifest: Record, settings: Settings) -> tuple[Record, Settings]:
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
    owners = [name.removesuffix("state_mean") for name in weights if name.endswith("scales.state_mean")]
    return {owner + name: value for owner in owners for name, value in neutral.items()} | weights
