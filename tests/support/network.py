"""A connection on loopback that can fall silent, as one does behind a firewall."""

import select
import socket
import threading
from contextlib import suppress


class Cable:
    """Passes connections to `port` on to another port."""

    def __init__(self, target):
        self.target, self.listener = target, socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self._pairs, self._silent, self._is_cut, self._is_closed = {}, [], False, False
        self._thread = threading.Thread(target=self._carry)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_closed = True
        self._thread.join()
        for end in (self.listener, *self._pairs, *self._silent):
            end.close()

    def cut(self):
        self._is_cut = True

    def mend(self):
        self._is_cut = False

    def _carry(self):
        while not self._is_closed:
            ready, _, _ = select.select([self.listener, *self._pairs], [], [], 0.05)
            if self.listener in ready:
                near, _ = self.listener.accept()
                far = socket.create_connection(("127.0.0.1", self.target))
                self._pairs |= {near: far, far: near}
            if self._is_cut:
                self._silent += self._pairs
                self._pairs = {}
            for end in ready:
                if end in self._pairs and not self._pass_on(end):
                    other = self._pairs.pop(end)
                    del self._pairs[other]
                    end.close()
                    other.close()

    def _pass_on(self, end):
        with suppress(OSError):
            if data := end.recv(2**16):
                self._pairs[end].sendall(data)
                return True
        return False
