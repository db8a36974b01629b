"""The constants of an actor's chains."""

# Fitting
DOUBT_QUANTILE = 0.9
DEPARTURE, BOLD_ERROR = 0.8, 0.05  # the usual one, at this step error. It falls in proportion as the error grows.
SHOWN_ROUTE_ERROR = 0.01  # The same where only arriving is paid and no table leads: it would cut through walls.
CLONING_BATCHES, CLONING_PACE = 4, 5  # Cloning's batch and learning rate, in multiples of practice's.
BEST_AND_FIRST_ROWS = 0.375, 0.125  # Where the best episodes are copied: the batch's shares of them and of their starts
CLONED_FIRST_STEPS, CLONING_BLUR = 100, 0.05
UNWARNED_DEPARTURE, EVEN_DEPARTURE = 0.5, 2.0  # its largest multiples: where few rows show no failure, and in even data
UNEVEN_BOLDNESS = 2.0  # Where good episodes are few, that error may be this many times higher again.
FIRSTS = 0.25  # careful restarts at an episode's beginning for each at the best rows; twice that in uneven data
FOCUS, EXACT_STEPS = 0.5, 0.125  # shares of the fine world model's batch, and of its steps
CHARTED_WIDTH, CHARTED_CLONING = 2, 4  # multiples. The actor must learn a heading for every place, beside its gait.
SPARSE_PRACTICE = 0.5  # of the steps. Where only arriving is paid, more would only make the gait riskier.
STEPS_WORTH_AN_END = 10  # A terminal that pays less than so many usual steps is a failure.
LEAST_NOISE = 0.2  # in deviations of the actions: a DT would learn to repeat its last action from anything smoother
# What the actor must withstand. A DT's copy of it errs the same way for many steps, and so does the world model.
STATE_NOISE = 0.15  # of a typical step
SENSING_NOISE = 0.1  # of a column's deviation
ACTION_BIAS, BIAS_MEMORY = 0.35, 0.8  # in deviations of the actions, and its correlation from one rollout to the next
# The chance of losing everything: for each typical step beyond a column's range, and each radius beyond the support.
RANGE_HAZARD, SUPPORT_HAZARD, SLOW_HAZARD = 0.5, 0.05, 0.3
RANGE_SLACK = 0.2
PULL = 0.03  # towards a table of places. Any more would make a fall look cheap.
POOR_ERROR, MOST_DISPUTES = 0.07, 0.25  # Practice is careful above this step error, or share of disputed trial steps.
CAUTION = 3.0  # In careful practice, the logarithm of how much more a batch's worst rollout counts than its best.
HELD_FIRST_STEPS = 60  # In these steps of an episode, departing from a clone of the best episodes costs extra.
TRACK_HAZARD, TRACK_FIRSTS = 0.01, 3  # for each usual gap from a track, and the extra restarts from its first steps
RESTARTS = 0.1
TARGET_RATE, PRICE_RATE = 0.3, 0.05
CRITIC_STRIDE = 4  # Neighbouring states would teach the value function the same thing.

# Generating
CANDIDATES = 2  # for each proposal that the denoiser would make
LEEWAY = 2  # times the support's radius: a gait that keeps its balance passes between the recorded states.
GAIT_ERROR = 0.01  # A higher step error tells of contacts.
ROUTE_SURPLUS, FEWEST_ROUTE_REPEATS = 4, 8  # times the unique rows, where each still comes so often on average
VALUED_STARTS = 20_000
