"""`predict`."""

from typing import Any

import typer

from bnnverify.api.prediction import predictions
from bnnverify.api.sources import load
from bnnverify.app.cli.arguments import ImageFiles, Json, Labels, NetworkFile, Select, selected_images
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.progress import Display
from bnnverify.model.queries import ClassOptions


@with_options(ClassOptions, without=tuple(ClassOptions.model_fields.keys() - {"range"}))
def predict(
    network: NetworkFile,
    images: ImageFiles,
    labels: Labels = None,
    select: Select = None,
    json: Json = False,
    **options: Any,
) -> None:
    """The exact class of each image."""
    span, loaded = ClassOptions.parse(options).range, load(network)
    chosen = selected_images(loaded, images, labels, select)
    correct = 0
    with Display(len(chosen)) as display:
        for index, prediction in enumerate(predictions(loaded, chosen, span)):
            correct += chosen.labels is not None and prediction.label == chosen.labels[index]
            display.advance(
                prediction.model_dump_json() if json else f"{chosen.title(index)}: class {prediction.label}"
            )
    if chosen.labels is not None and len(chosen) > 1:
        typer.echo(f"{len(chosen)} images, accuracy {correct / len(chosen):.2%}", err=json)
