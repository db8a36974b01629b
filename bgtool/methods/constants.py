"""The constants that the methods share. Each method's own are beside it."""

# Fitting
HORIZONS_PER_EPISODE = 4  # γ = 1 - 4 / limit
PROBE_CHAINS = 64
FAR_SCOUTS_PER_LIMIT = 3
TRIAL_CHAINS, FEWEST_SURVIVORS = 16, 0.25

# Gates
SUPPORT_QUANTILE, LEAST_RADIUS = 0.999, 0.05
SUPPORT_MARGIN = 0.5  # A branch is rejected this share of the radius beyond it, and only penalised before that.
NEGLIGIBLE_DOUBT = 0.02  # Disagreement below this share of a typical step never counts against a branch.

# The size of an expansion
CHAIN_ROWS_PER_ORIGINAL = 3
LEAST_SHARE = 0.02
OPENINGS_PER_LIMIT = 6
