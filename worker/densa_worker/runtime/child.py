"""Start a process of the pool: python -m densa_worker.runtime.child PIPE DEVICE THREADS"""

import gc
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

if __name__ == "__main__":
    gc.disable()  # until a model is loaded; collections take a quarter of PyTorch's import
    from densa_worker.runtime.answering import serve

    with suppress(EOFError, OSError):
        serve(Connection(int(sys.argv[1])), sys.argv[2], int(sys.argv[3]))
    os._exit(0)
