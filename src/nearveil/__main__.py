import sys

from nearveil.errors import MissingPackageError

try:
    from nearveil.cli import run
except MissingPackageError as error:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(2)

run()
