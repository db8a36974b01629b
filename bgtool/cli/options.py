"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    str, Argument(help="An HDF5 or .npz file, a folder of episodes, a Minari id, or - for a piped record.")
]
Run = Annotated[str | None, Argument(help="A run folder, or - for a piped record. Default: the latest fit.")]
Method = Annotated[
    str | None, Option(metavar="chain|paper", help="Chained branches (default), or the paper's single ones.")
]
Env = Annotated[str | None, Option(metavar="ID", help="A task name, a Gymnasium id or a maze layout file.")]
EpisodeLimit = Annotated[
    int | None,
    Option(min=1, help="Default: the env's, else the longest episode's. It cuts a file that has no timeouts."),
]
Alignment = Annotated[
    str | None,
    Option(
        metavar="aligned|late", help="late: a row holds the action and reward that led to it. Default: by the data."
    ),
]
Episodes = Annotated[int | None, Option(min=1, help="Evaluation episodes.")]
Delta = Annotated[
    float | None,
    Option(
        help="The filter's threshold, in units of Eq. 12's usual error, which fit measures. Default: 0.5; inf is off."
    ),
]
OriginalRows = Annotated[bool, Option("--use-original-rows", help="Take an expanded file, less its added rows.")]
Preset = Annotated[str | None, Option(metavar="smoke|small|full", help="Default: small.")]
Seed = Annotated[int | None, Option(min=0, help="The same seed gives the same result on the same machine.")]
Device = Annotated[str | None, Option(metavar="cpu|cuda[:N]", help="Default: a GPU if there is one.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE.toml", help="Any settings; flags override them.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting, such as value.tau=0.8 (repeatable).")
]
Reward = Annotated[
    str | None, Option(metavar="MODULE:FUNCTION", help="Your reward function, in place of the learned one.")
]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]
Json = Annotated[bool, Option("--json", help="Print the record even on a terminal.")]
