"""The commands. Each hands its arguments to the function of the same name in `bgtool`."""

import gc
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import bgtool
from bgtool.cli import options as o
from bgtool.cli.records import emit, is_side_rank, piped

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _call(function: str, arguments: dict[str, Any], **piped_keys: str) -> None:
    """`piped_keys` names, for an argument that may be `-`, the entry that it takes from the piped record."""
    as_json = arguments.pop("json")
    if overrides := arguments.pop("overrides", None):
        from bgtool.cli.overrides import with_overrides

        arguments["config"] = with_overrides(arguments["config"], overrides)
    if is_side_rank():
        from bgtool.console import console

        console.quiet = True
    # Imports make objects that all stay. Searching them for garbage, now and at exit, would take most of a second.
    gc.disable()
    stage = getattr(bgtool, function)  # First, so that a pipeline's imports overlap its earlier stages.
    gc.freeze()
    gc.enable()
    arguments |= {name: piped(arguments[name], key) for name, key in piped_keys.items()}
    emit(stage(**{name: value for name, value in arguments.items() if value is not None}), as_json)


def _print_version(asked: bool) -> None:
    if asked:
        print(bgtool.__version__)
        raise Exit


@app.callback()
def bgtool_(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Expand an offline RL dataset so that any stock Decision Transformer learns a better policy from it.

    Begin with `bgtool demo`, or with: fit DATA, expand --out FILE, train-dt.
    """


@app.command()
def fit(
    data: o.Data,
    run: Annotated[Path | None, Option(metavar="DIR", help="Default: a folder under runs/.")] = None,
    method: o.Method = None,
    env: o.Env = None,
    episode_limit: o.EpisodeLimit = None,
    alignment: o.Alignment = None,
    reward: o.Reward = None,
    use_original_rows: o.OriginalRows = False,
    preset: o.Preset = None,
    seed: o.Seed = None,
    device: o.Device = None,
    config: o.ConfigFile = None,
    overrides: o.Set = None,
    force: o.Force = False,
    json: o.Json = False,
) -> None:
    """Train the generating models into a run folder."""
    _call("fit", locals(), data="dataset")


@app.command()
def expand(
    run: o.Run = None,
    out: Annotated[Path, Option(metavar="FILE", help="The HDF5 or .npz file to write.")] = Path("expanded.hdf5"),
    reward: o.Reward = None,
    delta: o.Delta = None,
    rows: Annotated[int | None, Option(min=1, help="Rows to add, even where the verdict is skip.")] = None,
    preset: Annotated[str | None, Option(metavar="smoke|small|full", help="Default: the run's.")] = None,
    seed: o.Seed = None,
    device: o.Device = None,
    config: o.ConfigFile = None,
    overrides: o.Set = None,
    force: o.Force = False,
    json: o.Json = False,
) -> None:
    """Generate, filter and write the expanded dataset."""
    _call("expand", locals(), run="run")


@app.command()
def train_dt(
    data: Annotated[
        str | None, Argument(help="Any dataset, or - for a piped record. Default: the latest expansion.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: a folder under runs/.")] = None,
    env: o.Env = None,
    target_return: Annotated[float | None, Option(help="Default: what the file recommends, else its best.")] = None,
    return_scale: Annotated[float | None, Option(help="Default: what the file recommends, else 1 / its best.")] = None,
    episodes: o.Episodes = None,
    episode_limit: o.EpisodeLimit = None,
    alignment: o.Alignment = None,
    preset: o.Preset = None,
    seed: o.Seed = None,
    device: o.Device = None,
    config: o.ConfigFile = None,
    overrides: o.Set = None,
    force: o.Force = False,
    json: o.Json = False,
) -> None:
    """Train a stock Decision Transformer, and score it."""
    _call("train_dt", locals(), data="dataset")


@app.command("eval")
def evaluate(
    policy: Annotated[str, Argument(help="A policy folder, or - for a piped record.")],
    env: o.Env = None,
    target_returns: Annotated[list[float] | None, Option("--target-return", help="Repeat it to try several.")] = None,
    episodes: o.Episodes = None,
    episode_limit: o.EpisodeLimit = None,
    seed: o.Seed = None,
    device: o.Device = None,
    json: o.Json = False,
) -> None:
    """Score a trained policy again."""
    _call("evaluate", locals(), policy="policy")


@app.command()
def compare(
    data: o.Data,
    out: Annotated[Path | None, Option(metavar="DIR", help="Keeps finished trials. Default: under runs/.")] = None,
    seeds: Annotated[int, Option(min=1, help="How many, counting up from --seed.")] = 3,
    ablations: Annotated[
        list[str] | None,
        Option(
            "--ablation",
            help="Also score this variant (repeatable): no-filter, no-support, no-variants, no-refit, no-diffusion, "
            "no-actor, closed-loop, bridges, paper, paper-w0 or paper-no-filter.",
        ),
    ] = None,
    plain: Annotated[bool, Option(help="Train the baseline on the plain data.")] = True,
    method: o.Method = None,
    delta: o.Delta = None,
    env: o.Env = None,
    episodes: o.Episodes = None,
    episode_limit: o.EpisodeLimit = None,
    alignment: o.Alignment = None,
    use_original_rows: o.OriginalRows = False,
    preset: o.Preset = None,
    seed: o.Seed = None,
    device: o.Device = None,
    config: o.ConfigFile = None,
    overrides: o.Set = None,
    force: Annotated[bool, Option("--force", help="Discard the kept trials and run them again.")] = False,
    json: o.Json = False,
) -> None:
    """Score plain against expanded data, over seeds."""
    _call("compare", locals(), data="dataset")


@app.command()
def inspect(
    data: o.Data,
    env: o.Env = None,
    episode_limit: o.EpisodeLimit = None,
    alignment: o.Alignment = None,
    json: o.Json = False,
) -> None:
    """Show what a dataset holds, its split and problems."""
    _call("inspect", locals(), data="dataset")


@app.command()
def relabel(
    data: o.Data,
    reward: Annotated[
        str,
        Option(
            metavar="MODULE:FUNCTION",
            help="Takes (observations, actions, next_observations), and returns (rewards, terminals).",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The HDF5 or .npz file to write.")],
    episode_limit: o.EpisodeLimit = None,
    alignment: o.Alignment = None,
    force: o.Force = False,
    json: o.Json = False,
) -> None:
    """Write rewards and terminals from your own function."""
    _call("relabel", locals(), data="dataset")


@app.command()
def report(
    run: o.Run = None,
    out: Annotated[Path, Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    data: Annotated[Path | None, Option(metavar="FILE", help="An expansion of the run. Default: its latest.")] = None,
    policy: Annotated[Path | None, Option(metavar="DIR", help="Also plot this policy's learning curve.")] = None,
    env: o.Env = None,
    device: o.Device = None,
    force: o.Force = False,
    json: o.Json = False,
) -> None:
    """Write one self-contained HTML page of plots."""
    _call("report", locals(), run="run")


@app.command()
def export(
    data: o.Data,
    to: Annotated[str, Option(metavar="d4rl-dir|dt-pickle|minari|transitions", help="The format.")],
    out: Annotated[Path, Option(metavar="PATH", help="The folder or file to write.")],
    env: o.Env = None,
    episode_limit: o.EpisodeLimit = None,
    alignment: o.Alignment = None,
    force: o.Force = False,
    json: o.Json = False,
) -> None:
    """Convert a dataset for another program."""
    _call("export", locals(), data="dataset")


@app.command()
def collect(
    task: Annotated[str, Argument(help="A task such as maze2d-large, a Gymnasium id or a maze layout file.")],
    out: Annotated[Path, Option(metavar="FILE", help="The HDF5 or .npz file to write.")],
    rows: Annotated[int | None, Option(min=1, help="Default: as many as D4RL's file has.")] = None,
    policies: Annotated[
        list[Path] | None, Option("--policy", metavar="FILE", help="Actor weights, or random; repeat for a mixture.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    force: o.Force = False,
    json: o.Json = False,
) -> None:
    """Make a dataset with D4RL's or OGBench's recipe."""
    _call("collect", locals())


@app.command()
def download(
    task: Annotated[str, Argument(help="A D4RL task such as hopper-medium, or a Minari id.")],
    out: Annotated[Path | None, Option(metavar="PATH", help="Default: TASK.hdf5, or Minari's own folder.")] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="Another server with the same paths.")] = None,
    force: o.Force = False,
    json: o.Json = False,
) -> None:
    """Fetch a published dataset."""
    _call("download", locals())


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where its files go.")] = Path("runs/demo"),
    preset: o.Preset = None,
    seed: o.Seed = None,
    device: o.Device = None,
    config: o.ConfigFile = None,
    overrides: o.Set = None,
    json: o.Json = False,
) -> None:
    """Collect, fit, expand, train and score a small maze."""
    _call("demo", locals())


@app.command()
def bench(
    only: Annotated[
        list[str] | None,
        Option(help="Measure just this (repeatable): sampler, filter, mlp_step, denoiser_step, dt_step, fit, expand."),
    ] = None,
    preset: o.Preset = None,
    seed: o.Seed = None,
    device: o.Device = None,
    config: o.ConfigFile = None,
    overrides: o.Set = None,
    json: o.Json = False,
) -> None:
    """Time the kernels against stock PyTorch."""
    _call("bench", locals())
