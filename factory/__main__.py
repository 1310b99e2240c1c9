"""The factory as `up` starts it in the background: python -m glidepool.factory HOME [HOW_TO_CLOSE]."""

import sys

from glidepool.factory.service import serve
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home

try:
    serve(Home(sys.argv[1]), closing="".join(sys.argv[2:]))
except GlidepoolError as error:
    sys.exit(str(error))
