"""`inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from bnnverify.api.sources import load, save
from bnnverify.app.cli.arguments import Json, NetworkFile
from bnnverify.app.cli.wording import constancy
from bnnverify.model.summary import LayerSummary, Summary, summarize

_HEADER = ["layer", "kind", "inputs", "outputs", "weights", "nonzero", "zeros", "sign(0)", ""]


def inspect(
    network: NetworkFile,
    json: Json = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the verified network as JSON.")] = None,
) -> None:
    """Show a network's layers, its sparsity and its rule for sign(0)."""
    loaded = load(network)
    summary = summarize(loaded)
    print(summary.model_dump_json() if json else _describe(summary))
    if output:
        save(loaded, output)


def _shape(sizes: list[int]) -> str:
    return "×".join(map(str, sizes))


def _cells(index: int, layer: LayerSummary) -> list[str]:
    zero = {None: "no sign", 1: "+1", 0: "0", -1: "-1"}[layer.sign_of_zero]
    sizes = [str(index), layer.kind, str(layer.inputs), _shape(layer.output_shape)]
    sources = " + ".join("input" if source < 0 else str(source) for source in layer.sources or ())
    reads = None if layer.sources == [index - 1] else f"reads {sources}"
    activation = None if layer.activation == "sign" else layer.activation
    notes = "; ".join(filter(None, [reads, layer.window, activation, layer.pool]))
    return [*sizes, layer.values, f"{layer.nonzero:,}", f"{layer.sparsity:.1%}", zero, notes]


def _exposure(summary: Summary) -> list[str]:
    counts = [f"{layer.exposed} in layer {at}" for at, layer in enumerate(summary.layers) if layer.exposed]
    if summary.arithmetic == "exact" or all(layer.exposed is None for layer in summary.layers):
        return []
    return [f"float32 neurons that a whole sum can put within rounding of a threshold: {', '.join(counts) or 'none'}"]


def _describe(summary: Summary) -> str:
    table = [_HEADER, *(_cells(index, layer) for index, layer in enumerate(summary.layers))]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        [
            f"input   {_shape(summary.input_shape)}{', channels last' if summary.channels_last else ''}",
            f"stage   {summary.input_stage}",
            f"range   {summary.range}",
            f"output  {summary.scores} ({summary.output})",
            f"proofs  for {summary.arithmetic} arithmetic, by default",
            *_exposure(summary),
            f"hash    {summary.digest}",
            *([] if summary.constant_class is None else [f"note    {constancy(summary.constant_class)}"]),
            "",
            *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table),
        ]
    )
