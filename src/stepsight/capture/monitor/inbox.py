"""Receives the messages of a job's processes. Each comes on a connection of its own."""

import os
import selectors
import socket
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from stepsight.capture.steps.messages import Message

_decode = msgspec.json.Decoder(Message).decode


class Inbox:
    def __init__(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listener, self._selector = listener, selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)

    def receive(self, timeout: float) -> Iterator[tuple[Message, int | None]]:
        """Yields each message with its file descriptor. Its connection closes when the caller asks for the next."""
        for key, _ in self._selector.select(timeout):
            if key.fileobj is not self._listener:
                yield from self._read(key)
                continue
            # Reading each connection as it is accepted keeps a process's messages in order.
            while connection := self._accept():
                connection.setblocking(False)
                yield from self._read(self._selector.register(connection, selectors.EVENT_READ, (bytearray(), [])))

    def _accept(self) -> socket.socket | None:
        with suppress(OSError):
            return self._listener.accept()[0]
        return None

    def _read(self, key: selectors.SelectorKey) -> Iterator[tuple[Message, int | None]]:
        connection, (text, descriptors) = key.fileobj, key.data
        assert isinstance(connection, socket.socket)
        message = None
        try:
            while message is None:
                data, received, _, _ = socket.recv_fds(connection, 1 << 16, 1)
                text += data
                descriptors += received
                if not data:
                    break
                # A message is complete when it parses. A child that was forked meanwhile may keep the socket open.
                with suppress(msgspec.DecodeError):
                    message = _decode(text)
        except BlockingIOError:
            return
        except OSError:
            pass
        self._selector.unregister(connection)
        with connection:
            if message is not None:
                yield message, descriptors[0] if descriptors else None
            elif descriptors:
                os.close(descriptors[0])
