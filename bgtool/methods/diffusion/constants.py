"""The constants of diffusion chains."""

SPREADS = (1.4, 0.7, 0.35, 0.0)  # of the variants' shifts, in deviations of the actions
PROPOSALS_FOR_VARIANTS = 4
PROBE_LENGTH = 40
MOST_DOUBT = 0.04  # the world models' median disagreement at the spread that is taken
FILTER_CHAINS, MOST_FILTERED = 128, 0.15  # a probe's chains, and the share of them that δ = 0.5 alone may drop
TIGHTEST_UNIT, WIDENING = 0.6, 1.5  # δ's, in deviations of Eq. 12's error on recordings; and each wider try's factor
