"""The constants of diffusion chains."""

SPREADS = (1.4, 0.7, 0.35, 0.0)  # of the variants' shifts, in deviations of the actions
PROPOSALS_FOR_VARIANTS = 4
PROBE_LENGTH = 40
TRUSTED_ERROR = 0.04  # Above this step error or disagreement, trust falls with its square.
