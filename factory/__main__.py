"""The factory as its supervisor starts it: python -m glidepool.factory HOME."""

import sys

from glidepool.factory.service import serve
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home

try:
    serve(Home(sys.argv[1]), is_supervised=True)
except GlidepoolError as error:
    sys.exit(str(error))
