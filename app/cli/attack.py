"""`occlusion` and `robustness`, on one image or a data set."""

import time
from pathlib import Path
from typing import Any

import typer

from bnnverify.api.sources import load
from bnnverify.api.task import Task
from bnnverify.app.cli.arguments import (
    Certificate,
    ImageFiles,
    Json,
    Labels,
    Memory,
    NetworkFile,
    Plot,
    Proof,
    SaveWitness,
    Select,
    in_bytes,
    selected_images,
)
from bnnverify.app.cli.evidence import Evidence
from bnnverify.app.cli.options import Command, with_options
from bnnverify.app.cli.results import exit_status, print_results
from bnnverify.model.queries import OcclusionQuery, RobustnessQuery


def _command(model: type[OcclusionQuery | RobustnessQuery]) -> Command:
    def command(
        network: NetworkFile,
        images: ImageFiles,
        labels: Labels = None,
        select: Select = None,
        json: Json = False,
        plot: Plot = None,
        save_witness: SaveWitness = None,
        certificate: Certificate = None,
        proof: Proof = None,
        memory: Memory = None,
        **options: Any,
    ) -> None:
        query = model.parse(options)
        if plot and isinstance(query, OcclusionQuery) and "report" not in options:
            query = _fullest(query, proof)
        loaded = load(network)
        chosen = selected_images(loaded, images, labels, select, query.names)
        task = Task(loaded, query, chosen, proof, in_bytes(memory), certificate=certificate)
        evidence, start = Evidence(task, plot, save_witness), time.monotonic()
        tally, labelled = print_results(task, json, evidence), chosen.labels is not None and query.label is None
        if len(task) > 1:
            typer.echo(tally.summary(labelled, time.monotonic() - start), err=json)
        raise typer.Exit(exit_status(tally))

    command.__doc__ = f"{model.__doc__}\n\nExit status: 0 all robust, 1 a violation, 3 undecided, 2 bad input."
    return with_options(model)(command)


def _fullest(query: OcclusionQuery, proof: Path | None) -> OcclusionQuery:
    """A plot needs every position, and shows colours where the sweep gives them."""
    one_axis = query.mode == "uniform" and query.channels != "independent" and not isinstance(query.color, tuple)
    sweeps = one_axis and query.engine in ("auto", "native") and not proof
    return query.model_copy(update={"report": "intervals" if sweeps else "positions"})


occlusion = _command(OcclusionQuery)
robustness = _command(RobustnessQuery)
