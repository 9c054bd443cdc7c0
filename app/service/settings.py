"""The service's settings. Each is read from the environment variable BNNVERIFY_<NAME>."""

from pathlib import Path
from typing import Any, Literal, Self

from platformdirs import user_data_path
from pydantic import ByteSize, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from bnnverify.model.errors import InputError
from bnnverify.model.queries import MAX_TIMEOUT
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.threads import cores


class Settings(BaseSettings):
    """The manual's page on deployment explains each."""

    model_config = SettingsConfigDict(env_prefix="BNNVERIFY_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    token: SecretStr | None = None
    data_dir: Path = user_data_path("bnnverify")
    database_url: SecretStr | None = None

    worker: bool = True
    threads: int = Field(default_factory=cores, ge=1, le=1024)
    slots: int | None = Field(None, ge=1, le=256)
    memory: ByteSize = Field(ByteSize(Limits.memory), ge=1 << 20)
    warm: bool = True
    grace: float = Field(0.4, ge=0)
    lease: float = Field(6, ge=1)

    max_body: ByteSize = Field(ByteSize(256 << 20), ge=1, le=512 << 20)
    max_images: int = Field(1_000_000, ge=1, le=10_000_000)
    max_timeout: float = Field(MAX_TIMEOUT, gt=0)
    max_queue: int = Field(1000, ge=1)
    keep_days: float | None = Field(None, gt=0)

    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def load(cls, **given: Any) -> Self:
        """The environment's settings, overridden by the given ones that are not None."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise InputError.from_validation(error, "settings") from None

    @property
    def long_slots(self) -> int:
        """The queue holds one value for all workers, so on PostgreSQL the default must not depend on the machine."""
        return self.slots or (1 if self.database_url else min(self.threads, 4))
