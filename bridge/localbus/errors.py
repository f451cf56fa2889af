"""The errors that the bus sends to clients. The SDK chooses its exception by an error's `condition`."""

from typing import ClassVar

from bridge.errors import BridgeError
from bridge.localbus.amqp.definitions import Error


class OperationRefused(BridgeError):
    """Ends one operation or link, and leaves the connection open."""

    condition: ClassVar[str]
    status: ClassVar[int] = 400  # in the reply to a management request

    @property
    def error(self) -> Error:
        return Error(condition=self.condition, description=str(self))


class NotAllowed(OperationRefused):
    condition = "amqp:not-allowed"


class Unauthorized(OperationRefused):
    condition, status = "amqp:unauthorized-access", 401


class NotFound(OperationRefused):
    condition, status = "amqp:not-found", 404


class TooLarge(OperationRefused):
    condition = "amqp:link:message-size-exceeded"


class Unsupported(OperationRefused):
    condition, status = "amqp:not-implemented", 501


class TimedOut(OperationRefused):
    condition = "com.microsoft:timeout"


class ServerBusy(OperationRefused):
    condition, status = "com.microsoft:server-busy", 503


class LockLost(OperationRefused):
    condition, status = "com.microsoft:message-lock-lost", 410


class SessionLockLost(OperationRefused):
    condition, status = "com.microsoft:session-lock-lost", 410


class SessionTaken(OperationRefused):
    condition = "com.microsoft:session-cannot-be-locked"
