"""The stored format. Any change to it needs a new `FORMAT` and a migration. DBOS keeps tables of its own."""

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, LargeBinary, MetaData, Table, Text

FORMAT = 2

metadata = MetaData()


def _job() -> Column[str]:
    return Column("job", Text, ForeignKey("bnnverify_jobs.id", ondelete="CASCADE"), primary_key=True)


stamp = Table("bnnverify_stamp", metadata, Column("format", Integer, nullable=False))

networks = Table(
    "bnnverify_networks",
    metadata,
    Column("id", Text, primary_key=True),  # The SHA-256 of the file, and of those beside it.
    Column("summary", Text, nullable=False),  # JSON.
    Column("file", LargeBinary, nullable=False),
    Column("beside", LargeBinary),  # A zip of the files that hold its external data.
)

# This row changes often, so all that is large lives in other tables.
jobs = Table(
    "bnnverify_jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),  # Or "deleted", while its rows are being removed.
    Column("created", Double, nullable=False, index=True),  # Seconds since 1970.
    Column("finished", Double),
    Column("total", Integer, nullable=False),  # How many results there will be.
    Column("verdicts", Text, nullable=False),  # JSON: how many results there are of each verdict.
    Column("progress", Text),  # JSON, within a job's only image.
    Column("error", Text),
    Column("key", Text, unique=True),  # The Idempotency-Key,
    Column("fingerprint", Text),  # and the SHA-256 of the request that came with it.
    Column("request", Text, nullable=False),  # JSON: the body without its long values.
)

inputs = Table(
    "bnnverify_inputs",
    metadata,
    _job(),
    Column("options", Text, nullable=False),  # JSON.
)

sources = Table(
    "bnnverify_sources",
    metadata,
    _job(),
    Column("place", Integer, primary_key=True),  # 0 for the network or formula, 1 for a second one.
    Column("origin", Text, nullable=False),  # "stored", "inline" or "dimacs".
    Column("digest", Text, nullable=False),  # A stored network's id, or the SHA-256 of the file.
    Column("file", LargeBinary),  # Unless it is a stored network.
)

parts = Table(
    "bnnverify_parts",
    metadata,
    _job(),
    Column("start", Integer, primary_key=True),  # The offset of its first image within the job.
    Column("images", LargeBinary, nullable=False),  # See packing.py.
)

results = Table(
    "bnnverify_job_results",
    metadata,
    _job(),
    Column("place", Integer, primary_key=True),  # The offset of its image within the job.
    Column("verdict", Text, nullable=False),
    Column("result", LargeBinary, nullable=False),  # JSON, compressed with zlib.
)

# What a job has written besides its results, such as certificates.
files = Table(
    "bnnverify_files",
    metadata,
    _job(),
    Column("name", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

heartbeats = Table(
    "bnnverify_heartbeats",
    metadata,
    Column("worker", Text, primary_key=True),
    Column("beat", BigInteger, nullable=False),  # A counter, so that machines need not agree on the time.
    Column("slots", Integer, nullable=False),  # 0 for a process without a worker.
)
