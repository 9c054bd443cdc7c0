"""The bodies of the four queries: a query model, plus the files that the command line takes as arguments."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from bnnverify.model.queries import OcclusionQuery, Offset, Query, RobustnessQuery, SatQuery, VerifyQuery

NETWORK_ID = "^[0-9a-f]{64}$"

# The readers in `formats` check these values, and word their faults better than a union of models could.
_FILE = {
    "type": "object",
    "properties": {"base64": {"type": "string", "contentEncoding": "base64"}},
    "required": ["base64"],
    "additionalProperties": False,
}
_JSON_NETWORK = {"type": "object", "properties": {"layers": {"type": "array", "items": {}}}, "required": ["layers"]}
_Network = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "string", "pattern": NETWORK_ID}, _JSON_NETWORK, _FILE]})]
_Array = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "array", "items": {}}, _FILE]})]

_NETWORK = 'The id from POST /networks, a network as JSON, or {"base64": …} holding its file.'
_TINY = {
    "input_shape": [2, 2],
    "layers": [{"weights": [[1, 1, -1, 1], [1, -1, 1, 1]], "bias": [-1, -1]}, {"weights": [[1, 1]], "bias": [-1]}],
}
_IMAGE = {"network": _TINY, "image": [[1, 1], [1, 1]], "range": [-1, 1]}
_PROPERTY = "".join(f"(declare-const X_{i} Real)(assert (>= X_{i} 0))(assert (<= X_{i} 1))" for i in range(4))


def _example(body: dict[str, Any]) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


class WithNetwork(BaseModel):
    network: _Network = Field(description=_NETWORK)


class WithImages(WithNetwork):
    image: _Array = Field(None, description='A nested array, or {"base64": …} holding an image file.')
    images: _Array = Field(None, description='In place of image: a list of images, or {"base64": …} of a data set.')
    labels: _Array = Field(None, description='One class per image, or {"base64": …} holding a file of them.')
    select: tuple[Offset, Offset] | None = Field(None, description="Only the images from start up to before stop.")


class SatRequest(SatQuery):
    """Is there an input that gets the target class?"""

    model_config = _example({"network": _TINY})
    network: _Network = Field(None, description=_NETWORK)
    dimacs: str | None = Field(None, description="In place of network: a formula as DIMACS text.")


class OcclusionRequest(OcclusionQuery, WithImages):
    """Does the class hold when a window of the image is covered?"""

    model_config = OcclusionQuery.model_config | _example(_IMAGE | {"size": [1, 1], "report": "intervals"})


class RobustnessRequest(RobustnessQuery, WithImages):
    """Does the class hold within a radius of the image?"""

    model_config = RobustnessQuery.model_config | _example(_IMAGE | {"radius": 0.5})


class VerifyRequest(VerifyQuery, WithNetwork):
    """Does some input satisfy a VNN-LIB property?"""

    model_config = VerifyQuery.model_config | _example(
        {"network": _TINY, "property": _PROPERTY + "(declare-const Y_0 Real)(assert (>= Y_0 0))"}
    )


REQUESTS: dict[str, type[Query]] = {
    request.kind: request for request in (SatRequest, OcclusionRequest, RobustnessRequest, VerifyRequest)
}
