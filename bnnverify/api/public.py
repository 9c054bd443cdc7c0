"""Where each name that `bnnverify` exports comes from."""

# ruff: noqa: F401
from bnnverify.api.calls import (
    certify,
    compare,
    compare_each,
    count,
    count_each,
    occlusion,
    occlusion_each,
    predict,
    robustness,
    robustness_each,
    sat,
    verify,
)
from bnnverify.api.census import Certification
from bnnverify.api.checking import check
from bnnverify.api.sources import load, save
from bnnverify.model.errors import BnnVerifyError, EngineError, InputError, LimitError, UnsupportedError
from bnnverify.model.network import Network
from bnnverify.model.results import Prediction, Result, Verdict, Witness
from bnnverify.model.version import VERSION as __version__
