from tests.admin.conftest import cli  # noqa: F401
from tests.drain.events.conftest import listener  # noqa: F401
from tests.support.javascript import send_with_javascript  # noqa: F401
