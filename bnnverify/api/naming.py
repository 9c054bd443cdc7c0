"""The names of the inputs, in witnesses."""

import numpy as np

from bnnverify.api.image_question import ImageQuestion
from bnnverify.api.question import Fields, Question


def with_names(question: Question, fields: Fields) -> Fields:
    """A result whose witnesses also give their values by name, if the query or its table has names."""
    images = question.images if isinstance(question, ImageQuestion) else None
    names = getattr(question.query, "names", None) or (images and images.columns)
    witnesses = {key: fields[key] for key in ("witness", "borderline") if fields.get(key)}
    if not names or not witnesses:
        return fields
    clean = None
    if isinstance(question, ImageQuestion):
        place, places = fields.get("index") or 0, question.images.indices
        clean = question.image(place if places is None else int(np.argmax(places == place))).floats.tolist()
    for key, witness in witnesses.items():
        features, changes = dict(zip(names, witness.input, strict=True)), None
        if clean:
            moves = zip(names, witness.input, clean, strict=True)
            changes = {name: after - before for name, after, before in moves if after != before}
        witnesses[key] = witness.model_copy(update={"features": features, "changes": changes})
    return fields | witnesses
