"""`python checker FILE [SECONDS]`. The exit status is 0 if the certificate is valid, 1 if not, and 2 if unreadable."""

import sys
from importlib import import_module
from pathlib import Path

folder = Path(__file__).resolve().parent
sys.path.insert(0, str(folder.parent))
file = import_module(f"{__package__ or folder.name}.file")
try:
    with Path(sys.argv[1]).open("rb") as stream:
        checked = file.check(stream.read(file.MAX_BYTES + 1), *map(float, sys.argv[2:3]))
except (IndexError, OSError, ValueError, file.Unreadable) as error:
    print(f"error: {error}" if sys.argv[1:] else __doc__, file=sys.stderr)
    sys.exit(2)
print(checked)
sys.exit(not checked.valid)
