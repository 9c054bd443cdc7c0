"""`predict`."""

from typing import Any

import typer

from bnnverify.api.prediction import predictions
from bnnverify.api.sources import load
from bnnverify.app.cli.arguments import ImageFiles, Json, Labels, NetworkFile, Select, selected_images
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.progress import Display
from bnnverify.model.queries import ImageOptions


@with_options(
    ImageOptions, without=tuple(ImageOptions.model_fields.keys() - {"range", "pixels", "names", "arithmetic"})
)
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
    chosen = selected_images(loaded, images, labels, select, parsed.names).read_as(parsed.pixels)
    correct = borderline = 0
    with Display(len(chosen)) as display:
        for index, prediction in enumerate(predictions(loaded, chosen, parsed.range, parsed.arithmetic)):
            correct += chosen.labels is not None and prediction.label == chosen.labels[index]
            borderline += bool(prediction.borderline)
            doubt = ", which may depend on float32 rounding" if prediction.borderline else ""
            text = f"{chosen.title(index)}: class {prediction.label}{doubt}"
            display.advance(prediction.model_dump_json() if json else text)
    if chosen.labels is not None and len(chosen) > 1:
        strangers = sorted(set(chosen.labels.tolist()) - set(loaded.labels))
        accuracy = f"accuracy {correct / len(chosen):.2%}"
        if strangers:
            accuracy = f"no accuracy, since the label {strangers[0]} is not a class of this network"
        typer.echo(f"{len(chosen)} images, {accuracy}", err=json)
    if borderline and len(chosen) > 1:
        typer.echo(f"the class of {borderline} may depend on float32 rounding", err=json)
