"""The constants that the methods share. Each method's own are beside it."""

# Fitting
HORIZONS_PER_EPISODE = 4  # γ = 1 - 4 / limit
CHARTED_VALUE_STEPS = 1 / 5  # With a table of places, V's network has little left to learn.
MEMORY_EPOCHS, FASTEST_DECAY = 10, 0.01  # Weights fade over so many passes of the data, and by at most this in a step.
PROBE_CHAINS = 64
FAR_SCOUTS_PER_LIMIT = 3
TRIAL_CHAINS, FEWEST_SURVIVORS = 32, 0.25
TRIAL_DELTA = 0.5  # at least: `expand` may choose another δ, so a strict one is no reason to skip

# Gates
SUPPORT_QUANTILE, LEAST_RADIUS = 0.999, 0.05
SUPPORT_MARGIN = 0.5  # A branch is rejected this share of the radius beyond it, and only penalised before that.
ERROR_QUANTILE = 0.98  # Of an actor's branches, δ = 0.5 passes this share.
NEGLIGIBLE_DOUBT = 0.033  # of a typical step. Three times this is half of a false step.

# The verdict
WORST_ERROR = 0.3  # the median held-out step error
LEAD_PER_ERROR = 5  # Chains must lead a plain copy by a share of their return that is so many times that error.
WRONG_REWARD, MOST_WRONG_REWARDS = 0.2, 0.1  # in deviations of the rewards, and the share of held-out rows
CLEAR_GAIN = 2.0  # standard errors
FEW_ROWS, TOLERATED_LOSS = 50_000, 0.1  # With fewer rows, or sparse rewards, chains may earn this share less.
COPIES_ON_SUPPORT = 0.75  # With fewer, a plain copy's returns in the world model mean nothing.
NOTABLE_DISPUTES = 0.01

# The size of an expansion
ROWS_PER_ORIGINAL = 3, 8  # added. Recorded rows take up much of a small DT, so the second where the file stays handy:
HANDY_ROWS, HANDY_NUMBERS = 8_000_000, 600_000_000  # added, in all
OPENINGS_PER_LIMIT = 6
OPENING_BRANCHES = 4  # an opening's length where episodes terminate
