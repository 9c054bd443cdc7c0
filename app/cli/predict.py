"""`predict`."""

from typing import Any

import typer

from bnnverify.api.prediction import predictions
from bnnverify.api.sources import load
from bnnverify.app.cli.arguments import ImageFiles, Json, Labels, NetworkFile, Select, selected_images
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.progress import Display
from bnnverify.model.queries import ImageOptions


@with_options(ImageOptions, without=tuple(ImageOptions.model_fields.keys() - {"range", "pixels"}))
def predict(
    network: NetworkFile,
    images: ImageFiles,
    labels: Labels = None,
    select: Select = None,
    json: Json = False,
    **options: Any,
) -> None:
    """The exact class of each image."""
    parsed, loaded = ImageOptions.parse(options), load(network)
    chosen = selected_images(loaded, images, labels, select).read_as(parsed.pixels)
    correct = 0
    with Display(len(chosen)) as display:
        for index, prediction in enumerate(predictions(loaded, chosen, parsed.range)):
            correct += chosen.labels is not None and prediction.label == chosen.labels[index]
            display.advance(
                prediction.model_dump_json() if json else f"{chosen.title(index)}: class {prediction.label}"
            )
    if chosen.labels is not None and len(chosen) > 1:
        strangers = sorted(set(chosen.labels.tolist()) - set(loaded.labels))
        accuracy = f"accuracy {correct / len(chosen):.2%}"
        if strangers:
            accuracy = f"no accuracy, since the label {strangers[0]} is not a class of this network"
        typer.echo(f"{len(chosen)} images, {accuracy}", err=json)
