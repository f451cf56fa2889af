"""Who is calling a service, and in which roles."""

from dataclasses import dataclass
from enum import IntEnum


class Role(IntEnum):
    ANYONE = 0
    METRICS = 1
    VIEWER = 2
    SUBMIT = 3
    WORKER = 4
    ADMIN = 5

    def covers(self, needed: "Role") -> bool:
        """An admin may do everything, and a worker may submit."""
        return self in (needed, Role.ADMIN) or (self, needed) == (Role.WORKER, Role.SUBMIT)


@dataclass(frozen=True, slots=True)
class Caller:
    identity: str  # it stays the same when its token is renewed
    name: str  # for the audit trail
    roles: frozenset[Role]

    def role_for(self, needed: Role) -> Role | None:
        """Its highest role that covers that one."""
        return max((role for role in self.roles if role.covers(needed)), default=None)
