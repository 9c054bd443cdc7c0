"""The defaults of options that depend on the network."""

from bnnverify.model.errors import InputError
from bnnverify.model.network import Network, Range
from bnnverify.model.queries import ClassOptions
from bnnverify.model.scale import Scale


def input_range(network: Network, given: Range | None, paper: Range) -> Range:
    """The query's range, else the network's. A guess would verify the wrong inputs."""
    span = given or network.range
    if span is None:
        raise InputError("range: required, since this network does not say what its inputs are; often 0 1 or 0 255")
    return paper if span == "paper" else span


def scale_of(network: Network, query: ClassOptions) -> Scale:
    """The scale of a query whose range is filled in."""
    assert query.range is not None
    return Scale.of(network, query.range, level_count(query))


def level_count(query: ClassOptions) -> int | None:
    return query.levels if isinstance(query.levels, int) else None


def check_label(network: Network, label: int, option: str) -> None:
    if label not in ((-1, 1) if network.scores == 1 else range(network.scores)):
        classes = "-1 (or 0) and 1" if network.scores == 1 else f"0 to {network.scores - 1}"
        raise InputError(f"{option}: {label} is not a class of this network, whose classes are {classes}")
