"""For the processes that tests start. Most live for little but their imports, which make no garbage worth a search."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
