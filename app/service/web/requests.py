"""The body of each query in the table: its options, plus the files that the command line takes as arguments."""

from typing import Annotated, Any

from pydantic import Field, WithJsonSchema, create_model

from bnnverify.model.option_types import Offset
from bnnverify.model.queries import QUERIES, Query

NETWORK_ID = "^[0-9a-f]{64}$"

# The readers in `formats` check these values, and word their faults better than a union of models could.
_FILE = {
    "type": "object",
    "properties": {"base64": {"type": "string", "contentEncoding": "base64"}},
    "required": ["base64"],
    "additionalProperties": False,
}
_JSON_NETWORK = {"type": "object", "anyOf": [{"required": ["layers"]}, {"required": ["nodes"]}]}
_Network = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "string", "pattern": NETWORK_ID}, _JSON_NETWORK, _FILE]})]
_Array = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "array", "items": {}}, _FILE]})]
_File = Annotated[dict[str, str], WithJsonSchema(_FILE)]
_Text = Annotated[str, WithJsonSchema({"anyOf": [{"type": "string"}, _FILE]})]
_Name = Annotated[str, Field(max_length=300)]
_Names = Annotated[dict[_Name, _Name], Field(max_length=8)]

_NETWORK = 'The id from POST /networks, a network as JSON, or {"base64": …} holding its file.'
_SECOND = "For a property about two networks: the one that it declares second."
_CERTIFICATE = {"certificate": (bool, Field(False, description="Write a certificate for each proved result."))}
_NAMES = {"file_names": (_Names | None, Field(None, description="The files' names by field, to tell jobs apart."))}
_PROPERTY = {"property": (_Text, Field(description='VNN-LIB text, or {"base64": …} holding its file.'))}
_FEATURES = {"features": (_File | None, Field(None, description="A CSV of each input's range, levels and unit."))}
_FORMULA = {
    "network": (_Network, Field(None, description=_NETWORK)),
    "dimacs": (str | None, Field(None, description="In place of network: a formula as DIMACS or OPB text.")),
}
_IMAGES = {
    "image": (_Array, Field(None, description='A nested array, or {"base64": …} holding an image file.')),
    "images": (_Array, Field(None, description='In place of image: a list of images, or {"base64": …} of a data set.')),
    "labels": (_Array, Field(None, description='One class per image, or {"base64": …} holding a file of them.')),
    "select": (tuple[Offset, Offset] | None, Field(None, description="Only the images from start up to before stop.")),
}

_TINY = {
    "input_shape": [2, 2],
    "layers": [{"weights": [[1, 1, -1, 1], [1, -1, 1, 1]], "bias": [-1, -1]}, {"weights": [[1, 1]], "bias": [-1]}],
}
_BOX = "".join(f"(declare-const X_{i} Real)(assert (>= X_{i} 0))(assert (<= X_{i} 1))" for i in range(4))
_EXAMPLE = {"network": _TINY, "second": _TINY, "image": [[1, 1], [1, 1]], "range": [-1, 1]}
_EXAMPLE_OPTIONS: dict[str, dict[str, Any]] = {
    "occlusion": {"size": [1, 1], "report": "intervals"},
    "robustness": {"radius": 0.5},
    "certify": {"radius": [0.25, 0.5]},
    "verify": {"property": _BOX + "(declare-const Y_0 Real)(assert (>= Y_0 0))"},
}


def network_fields(query: type[Query]) -> tuple[str, ...]:
    return ("network", "second")[: query.networks]


def _request(query: type[Query]) -> type[Query]:
    fields: dict[str, Any] = {name: (_Network, Field(description=_NETWORK)) for name in network_fields(query)}
    fields |= {"second": (_Network, Field(None, description=_SECOND))} if query.kind == "verify" else {}
    fields |= _FORMULA if query.kind == "sat" else {}
    fields |= _IMAGES if query.takes_images != "none" else {}
    fields |= _FEATURES if "range" in query.model_fields else {}
    fields |= (_PROPERTY if "property" in query.model_fields else {}) | _CERTIFICATE | _NAMES
    example = {name: value for name, value in _EXAMPLE.items() if name in fields or name in query.model_fields}
    example = {name: value for name, value in example.items() if name != "second" or query.networks == 2}
    config = {"json_schema_extra": {"examples": [example | _EXAMPLE_OPTIONS.get(query.kind, {})]}}
    name = f"{query.kind.title()}Request"
    return create_model(name, __base__=query, __doc__=query.__doc__, __cls_kwargs__=config, **fields)


REQUESTS = {kind: _request(query) for kind, query in QUERIES.items()}
