"""Every setting, the presets, and the TOML file that holds them. `None` means "by the rule in docs/method.md"."""

import math
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic import NonNegativeFloat as Amount
from pydantic import NonNegativeInt as Count
from pydantic import PositiveFloat as Positive
from pydantic import PositiveInt as Size

from bgtool.errors import BgtoolError
from bgtool.files import atomic

LONGEST_EPISODE = 10_000  # A chain takes time, and a DT memory, in proportion to the episode limit.
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Settings = dict[str, Any]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Network(Section):
    width: Size
    depth: Size
    steps: Size
    batch: Size
    learning_rate: Positive


class Transformer(Network):
    heads: Size

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        return self


class ValueConfig(Network):
    gamma: Fraction | None = None
    tau: Fraction = 0.9
    w: Share = 0.0
    backup_steps: Count = 10  # 0 backs V up through Q, as Eq. 11 does
    target_rate: Fraction = 0.1
    refits: Count = 2
    refit_steps: Size
    refit_share: Fraction = 0.8
    refit_tau: Fraction = 0.6
    refit_recorded_tau: Fraction = 0.98
    scouts: Size
    scout_length: Size = 50


class FineWorldConfig(Network):
    norm: bool = True


class DenoiserConfig(Transformer):
    history: Size = 10  # K
    horizon: Size = 10  # H
    history_rate: Share = 0.4
    return_rate: Share = 0.3
    proposer: Literal["auto", "closed-loop", "bridges"] = "auto"


class ActorConfig(Network):
    above_error: Annotated[float, Field(ge=0, allow_inf_nan=True)] = 0.01  # inf never uses the actor
    cloning_steps: Size
    departure: Positive | None = None


class BranchConfig(Section):
    sampling_steps: Size = 6
    delta: Annotated[float, Field(gt=0, allow_inf_nan=True)] = 0.5  # inf turns the filter off
    guided: bool = False  # condition on the K-step history and on Q(s_t, a_t)
    chained: bool = True  # replay through the world model, test, and go on to the episode's end
    diffusion: bool = True  # false proposes the mean action instead, for the ablation
    proposals: Size = 2
    variants: Size = 16  # candidates per proposal, itself included
    spread: Amount | None = None
    actor_noise: Amount = 1.0
    keep_steps: Size = 5
    length: Size | None = None
    shift_cost: Amount = 0.05
    support: bool = True
    support_cost: Amount = 1.0
    anchors: Size = 40_000
    trust: Positive = 3.0
    retries: Count = 3
    backups: Count = 4
    gated: bool = True  # false, in the smoke preset, lets every finite candidate through
    openings: Share = 0.0125  # short chains for each unique row
    unique_rows: Size
    rows: Size | None = None


class DtConfig(Transformer):
    context: Size = 20
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    weight_decay: Amount = 1e-4
    gradient_clip: Positive = 0.25
    return_scale: Positive | None = None
    target_return: float | None = None
    episodes: Size = 100


class Config(Section):
    preset: Literal["smoke", "small", "full"]
    method: Literal["chain", "paper"] = "chain"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    env: str | None = None
    episode_limit: Size | None = None
    kernels: bool = True
    value: ValueConfig
    denoiser: DenoiserConfig
    world: Network
    fine_world: FineWorldConfig
    actor: ActorConfig
    branches: BranchConfig
    dt: DtConfig

    @model_validator(mode="after")
    def _method_is_as_labelled(self) -> Self:
        if self.branches.chained != (self.method == "chain"):
            raise ValueError(f"branches.chained contradicts the method {self.method}; leave one of the two out")
        if self.denoiser.proposer != "auto" and not (self.branches.chained and self.branches.diffusion):
            raise ValueError("denoiser.proposer needs the method chain and branches.diffusion; leave it out")
        if self.value.backup_steps and not self.branches.chained:
            raise ValueError("without chains there is no world model to give Q, so value.backup_steps must be 0")
        return self


def _network(width: int, depth: int, steps: int, batch: int, learning_rate: float, **rest: Any) -> Settings:
    return dict(width=width, depth=depth, steps=steps, batch=batch, learning_rate=learning_rate, **rest)


PRESETS: dict[str, Settings] = {
    "smoke": {
        "value": _network(32, 2, 40, 64, 3e-3, refit_steps=20, scouts=8, scout_length=10),
        "denoiser": _network(32, 1, 40, 32, 3e-3, heads=2),
        "world": _network(32, 2, 40, 64, 3e-3),
        "fine_world": _network(48, 2, 40, 64, 3e-3),
        "actor": _network(32, 2, 20, 32, 2e-3, cloning_steps=40, above_error=math.inf),
        "branches": {"unique_rows": 1000, "variants": 4, "keep_steps": 10, "anchors": 1000, "gated": False},
        "dt": _network(32, 1, 40, 16, 1e-3, heads=1, episodes=2),
    },
    "small": {
        "value": _network(128, 3, 3000, 1024, 3e-3, refit_steps=500, scouts=400),
        "denoiser": _network(64, 2, 500, 128, 3e-3, heads=4),
        "world": _network(96, 2, 2500, 512, 5e-3),
        "fine_world": _network(144, 5, 4000, 512, 8e-3),
        "actor": _network(64, 2, 1500, 128, 2e-3, cloning_steps=1000),
        "branches": {"unique_rows": 240_000},
        "dt": _network(64, 2, 8000, 64, 3e-3, heads=1),
    },
    "full": {
        "value": _network(256, 3, 8000, 4096, 2e-3, refit_steps=3000, scouts=8192),
        "denoiser": _network(128, 4, 6000, 512, 2e-3, heads=4),
        "world": _network(256, 3, 8000, 2048, 3e-3),
        "fine_world": _network(256, 4, 20_000, 2048, 3e-3),
        "actor": _network(64, 2, 2000, 1024, 2e-3, cloning_steps=3000),
        "branches": {"unique_rows": 2_000_000, "proposals": 4},
        "dt": _network(128, 3, 20_000, 256, 8e-4, heads=1),
    },
}

PAPER_TRAINING = 6
METHODS: dict[str, Settings] = {
    "chain": {},
    "paper": {
        "value": {"w": 0.5, "backup_steps": 0, "refits": 0},
        "denoiser": {"history_rate": 1.0, "return_rate": 1.0},
        "branches": {
            "sampling_steps": 10,
            "guided": True,
            "chained": False,
            "proposals": 1,
            "variants": 1,
            "retries": 0,
            "backups": 0,
        },
    },
}

ABLATIONS: dict[str, Settings] = {
    "no-filter": {"branches": {"delta": math.inf}},
    "no-support": {"branches": {"support": False}},
    "no-variants": {"branches": {"variants": 1}},
    "no-refit": {"value": {"refits": 0}},
    "no-diffusion": {"branches": {"diffusion": False}},
    "no-actor": {"actor": {"above_error": math.inf}},
    "closed-loop": {"denoiser": {"proposer": "closed-loop"}},
    "bridges": {"denoiser": {"proposer": "bridges"}},
    "paper": {"method": "paper"},
    "paper-w0": {"method": "paper", "value": {"w": 0.0}},  # the paper's Table 2
    "paper-no-filter": {"method": "paper", "branches": {"delta": math.inf}},  # the paper's Table 3
}


def merged(*layers: Settings) -> Settings:
    """Later layers win, table by table; a `None` leaves the earlier value."""
    result: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict):
                earlier = result.get(key)
                result[key] = merged(earlier if isinstance(earlier, dict) else {}, value)
            elif value is not None:
                result[key] = value
    return result


def read_settings(source: Path | str | Settings | None) -> Settings:
    if source is None or isinstance(source, dict):
        return source or {}
    try:
        return tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BgtoolError(f"Can't read the config {source}: {error}. It must be a UTF-8 TOML file.") from None


def _flat(settings: Settings) -> dict[str, Any]:
    """By keys such as `value.tau`."""
    tables = {name: table if isinstance(table, dict) else {"": table} for name, table in settings.items()}
    return {f"{name}.{key}".rstrip("."): value for name, table in tables.items() for key, value in table.items()}


def _defaults(chosen: Settings) -> Settings:
    """What the preset and the method that are `chosen` stand for."""
    preset = PRESETS.get(str(chosen.get("preset")), PRESETS["small"])
    # The paper's states are the denoiser's own, with no world model to correct them.
    longer = {"denoiser": {"steps": PAPER_TRAINING * preset["denoiser"]["steps"]}}
    return merged(preset, *([METHODS["paper"], longer] if chosen.get("method") == "paper" else []))


def layered(*layers: Settings) -> Settings:
    """Later layers win. One that names another preset or method also wins every key on which the two differ."""
    result: Settings = {}
    for layer in layers:
        switched = {key: layer[key] for key in ("preset", "method") if key in result and layer.get(key)}
        before, after = _flat(_defaults(result)), _flat(_defaults(result | switched))
        outdated = {key for key in before | after if before.get(key) != after.get(key)}
        for name, table in result.items():
            if isinstance(table, dict):
                result[name] = {key: value for key, value in table.items() if f"{name}.{key}" not in outdated}
        result = merged(result, layer)
    return result


def changed_keys(first: Config, second: Config) -> set[str]:
    before, after = _flat(first.model_dump()), _flat(second.model_dump())
    return {key for key in before if before[key] != after[key]}


def resolve(*layers: Settings) -> Config:
    """The preset and method that `layers` name, overridden by the layers themselves."""
    chosen = layered(*layers)
    settings = merged(_defaults(chosen), chosen)
    if _flat(chosen).get("branches.chained") is False:
        settings.setdefault("method", "paper")
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problems = "; ".join(_explained(".".join(map(str, item["loc"])), item) for item in error.errors())
        raise BgtoolError(f"Invalid settings. {problems}. docs/settings.md lists them all.") from None


def _explained(key: str, problem: Any) -> str:
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg']}"
    settings = resolve({"preset": "small"}).model_dump()
    known = [*settings, *_flat(settings)]
    # The right name in the wrong table is a likelier slip than a misspelling.
    close = [name for name in known if name.split(".")[-1] == key.split(".")[-1]] or get_close_matches(key, known, 1)
    return f"{key}: no such setting" + (f" (did you mean {' or '.join(close)}?)" if close else "")


def write_config(path: Path, config: Config) -> None:
    with atomic(path) as partial:
        partial.write_text(tomli_w.dumps(config.model_dump(exclude_none=True)), encoding="utf-8")
