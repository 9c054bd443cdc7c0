"""What runs in a reader process: a request's body is parsed, checked and stored, all outside the main process."""

import hashlib
import re
from dataclasses import replace
from typing import Any

from dbos import DBOSClient
from pydantic_core import to_json
from sqlalchemy.exc import IntegrityError

from bnnverify.api import checking
from bnnverify.api.image_question import ImageQuestion
from bnnverify.app.service import logs
from bnnverify.app.service.errors import NotFound
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import inputs, networks, queue
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.inputs import Identity, Part
from bnnverify.app.service.store.networks import NetworkFile
from bnnverify.app.service.store.packing import abridged
from bnnverify.app.service.web import replies
from bnnverify.app.service.web.multipart import uploaded
from bnnverify.app.service.web.requests import NETWORK_ID, REQUESTS, network_fields
from bnnverify.formats.features import parse_features
from bnnverify.formats.files import as_text, decoding, decompress, located
from bnnverify.formats.images import images_from_json
from bnnverify.formats.json_values import file_from_json, parse_json
from bnnverify.formats.labels import parse_labels
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import QUERIES, Options, Query
from bnnverify.model.summary import summarize

_CHECKING = 100  # Seconds for a certificate, within those of a reader.

_settings: Settings
_database: Database
_queue: DBOSClient
_pieces: list[bytes] = []


def prepare(settings: Settings) -> None:
    global _settings, _database, _queue
    logs.configure(settings.log_level)
    _settings, _database = settings, Database(settings)
    _queue = queue.client(_database)


def receive(piece: bytes) -> None:
    """A large body comes in pieces, so that the main process never copies much at once."""
    _pieces.append(piece)


def upload(last: bytes, content_type: str) -> str:
    """Store the file of a network or a formula, and return the reply."""
    source = uploaded(_body(last), content_type)
    loaded = networks.load(source, True)
    summary = (summarize(loaded) if isinstance(loaded, Network) else replies.Formula.of(loaded)).model_dump_json()
    networks.save(_database, source, summary)
    return replies.network(source.digest, summary)


def submit(last: bytes, kind: str, job: str, key: str | None) -> tuple[str, str]:
    """Check and queue a job. Return its lane, and its id, which is an earlier job's if this request is a retry."""
    body = _body(last)
    identity = Identity(job, key, key and hashlib.sha256(kind.encode() + body).hexdigest())
    if key and (earlier := _twin(identity)):
        return queue.TRIAL, earlier
    with located("body"):
        if not isinstance(fields := parse_json(body), dict):
            raise InputError("give a JSON object")
    if QUERIES[kind].networks == 2 and "first" in fields and "network" not in fields:  # As Python calls it.
        fields["network"] = fields.pop("first")
    whole = _checked(kind, fields)
    pieces = inputs.split(whole.images)
    size = max(len(body), sum(map(len, pieces.values())))
    try:
        with _database.begin(durable=True, adding=size) as connection:
            has_slot = inputs.write(connection, identity, abridged(fields), whole, pieces, _settings.max_queue)
            lane = queue.LONG if has_slot or whole.total > 1 else queue.TRIAL
            for turn, start in enumerate(pieces or [0], 1):
                _queue.enqueue_in_transaction(connection, queue.ticket(lane, job, start, turn), job, start)
    except IntegrityError:
        if (earlier := _twin(identity)) is None:
            raise
        return queue.TRIAL, earlier
    return lane, job


def show(last: bytes, job: str, place: int) -> str:
    """The reply of /jobs/{id}/input."""
    part = inputs.read(_database, job, place)
    task = part.task(_settings.memory)
    image = None
    if isinstance(task.question, ImageQuestion):
        image = task.question.image(place - part.start).floats.tolist()
    network, formula = task.network, not isinstance(part.load()[0], Network)
    layout = {"shape": network.grid.shape, "channels_last": network.channels_last, "scores": network.scores}
    return replies.JobInput(**layout, image=image, formula=formula).model_dump_json()


def report(last: bytes, job: str, form: str) -> str:
    """The reply of /jobs/{id}/report."""
    from bnnverify.app.service.web.report import report  # It loads the engines.

    return report(_database, job, _settings.memory, form)


def check(last: bytes) -> str:
    """The reply of /check."""
    checked = checking.check(_body(last), _CHECKING)
    return replies.CheckedCertificate(**checked._asdict()).model_dump_json()


def _body(last: bytes) -> bytes:
    body = b"".join([*_pieces, last])
    _pieces.clear()
    return body


def _twin(identity: Identity) -> str | None:
    with _database.begin() as connection:
        return inputs.twin(connection, identity)


def _checked(kind: str, fields: dict[str, Any]) -> Part:
    """Everything that can be wrong with a request is found here, by building the task that a solver will."""
    fields = fields | _from_files(fields, QUERIES[kind])
    request = REQUESTS[kind].parse({"timeout": min(Options().timeout, _settings.max_timeout)} | fields)
    if request.timeout > _settings.max_timeout:
        raise InputError(f"timeout: this service allows at most {_settings.max_timeout:g} s")
    model = QUERIES[kind]
    query = model.model_construct(**{name: getattr(request, name) for name in model.model_fields})
    names = network_fields(model) if getattr(request, "second", None) is None else ("network", "second")
    part = Part(tuple(_source(request, name) for name in names), query, None, certificate=vars(request)["certificate"])
    if isinstance(first := part.load()[0], Network):
        part = part._replace(images=_images(request, first))
    return part._replace(total=len(part.task(_settings.memory)))


def _from_files(fields: dict[str, Any], model: type[Query]) -> dict[str, Any]:
    """The options that came as files. One table of features serves all queries, though not all have a unit."""
    found: dict[str, Any] = {}
    if isinstance(file := fields.get("property"), dict):
        with located("property"):
            found["property"] = as_text(decompress(file_from_json(file)))
    if isinstance(file := fields.get("features"), dict):
        with located("features"):
            stated = parse_features(as_text(decompress(file_from_json(file))))
        found |= {name: value for name, value in stated.items() if name in model.model_fields}
        if twice := [name for name in stated if name in found and name in fields]:
            raise InputError(f"{twice[0]}: given both on its own and in the table of features")
    return found


def _source(request: Query, name: str) -> NetworkFile:
    network, dimacs = getattr(request, name), getattr(request, "dimacs", None)
    if dimacs is not None:
        if network is not None:
            raise InputError("network: give either a network or dimacs")
        return NetworkFile.of_file("dimacs", dimacs.encode(errors="replace"))
    if not isinstance(network, dict | str):
        raise InputError(f"{name}: give the id from POST /networks, or a network as JSON")
    if isinstance(network, dict):
        source = NetworkFile.of_file("inline", _file(name, network))
    elif re.fullmatch(NETWORK_ID, network):
        source = NetworkFile.stored(_database, network)
    else:
        raise NotFound(f"{name}: {network!a:.70} is not an id from POST /networks")
    if name != "network":  # Its faults would otherwise be told as the first one's.
        with located(name):
            networks.load(source, False)
    return source


def _images(request: Any, network: Network) -> Images | None:
    given = [name for name in ("image", "images") if getattr(request, name, None) is not None]
    if not given and request.takes_images != "required":
        if extra := next((name for name in ("labels", "select") if getattr(request, name, None) is not None), None):
            raise InputError(f"{extra}: there are no images")
        return None
    if len(given) != 1:
        raise InputError("image: give either image or images")
    (name,) = given
    with located(name):
        images = images_from_json(getattr(request, name), getattr(request, "names", None))
    if request.labels is not None:
        file = _file("labels", request.labels)
        with located("labels"):
            images = replace(images, labels=parse_labels(file))
    images = images.fitted(network)
    if request.select:
        count, images = len(images), images.select(slice(*request.select))
        if not len(images):
            raise InputError(f"select: {list(request.select)} holds none of the {count} image(s)")
    if name == "image" and len(images) > 1:
        raise InputError(f"image: this is a data set of {len(images)} images; send it as images")
    if len(images) > _settings.max_images:
        raise LimitError(f"images: {len(images)} are more than the limit of {_settings.max_images}")
    return images


def _file(name: str, value: Any) -> bytes:
    """The file in `{"base64": …}`, or any other value as a JSON file."""
    with located(name), decoding("JSON"):
        return file_from_json(value) if isinstance(value, dict) and "base64" in value else to_json(value)
