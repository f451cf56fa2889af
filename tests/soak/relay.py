"""The network between the processes and PostgreSQL, whose open connections can go silent."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress


class Relay:
    """Until then it passes on everything, including the server's refusals and its restarts."""

    def __init__(self, port):
        self.swallowed = 0  # writes that never arrived
        self._to, self._connections, self._silent = port, set(), set()

    @asynccontextmanager
    async def serving(self):
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        with closing(server):
            yield self
        for connection in self._connections:
            connection.cancel()

    def go_silent(self):
        """The connections that are open now never carry anything again. New ones work."""
        self._silent |= self._connections

    def _accept(self, reader, writer):
        connection = asyncio.create_task(self._connect(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _connect(self, from_client, to_client):
        connection = asyncio.current_task()
        with closing(to_client), suppress(OSError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._to)
            with closing(to_server):
                await asyncio.gather(
                    self._pass_on(connection, from_client, to_server),
                    self._pass_on(connection, from_server, to_client),
                )

    async def _pass_on(self, connection, source, sink):
        with suppress(OSError):
            while data := await source.read(65536):
                if connection in self._silent:
                    self.swallowed += 1
                elif not sink.is_closing():
                    sink.write(data)
        if connection not in self._silent:
            sink.close()
