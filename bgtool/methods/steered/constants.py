"""The constants of the closed loop and of bridges."""

BATCHES = 2  # A batch, in multiples of `denoiser.batch`: these branches have few tokens.
TRAINING = 2  # times the denoiser's steps, since no variants make up for a rough one

# The closed loop
LOOP_STEPS = 2
ASKED_RANK = 0.9  # of the advantage, among those of the recorded windows
CANDIDATES = 2  # for each of `branches.proposals`
RATED_WINDOWS = 400_000

# Bridges
BRIDGE_STEPS = 10
NEIGHBOURS = 8  # recorded rows that are looked at for a landing
LANDINGS = 200_000
AIMS, DAMPING, NUDGE = 6, 0.03, 0.02  # Gauss-Newton steps. A nudge is in deviations of the actions.
ROWS_PER_TRY = 40  # of `branches.unique_rows`
OPEN_SHARE = 0.5  # the chance that an episode may take a bridge that it comes to
TRIAL_BRIDGES, FEWEST_BRIDGES = 512, 0.02
