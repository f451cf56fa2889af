"""The kinds of value that the bridge's settings take. An error never quotes the value: it may be a secret."""

import re
from pathlib import Path
from typing import Annotated

from azure.servicebus import parse_connection_string
from pydantic import AfterValidator, SecretStr

from bridge.drain.domain.template import check_field
from bridge.outbound import HOST_LABEL, has_address, is_http_url

_ENTITY = r"(?ai)[\w.~-]{1,260}(/[\w.~-]{1,260})*(/\$DeadLetterQueue)?"
_CONNECTION_PARTS = "Endpoint= SharedAccessKeyName= SharedAccessKey= EntityPath= UseDevelopmentEmulator=true"
HEADERS_IN_USE = [
    "host",
    "connection",
    "content-length",
    "content-type",
    "content-encoding",
    "transfer-encoding",
    "idempotency-key",
    "x-correlation-id",
    "x-job-order",
]


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _http_url(text: str) -> str:
    if not is_http_url(text):
        raise ValueError("give one whole URL, as in https://host/v1/jobs")
    return text


def _connection_string(secret: SecretStr) -> SecretStr:
    # The SDK honours only these spellings.
    text = ";".join(filter(None, (part.strip() for part in secret.get_secret_value().split(";"))))
    for part in _CONNECTION_PARTS.split():
        text = re.sub(f"(?i)(?<![^;]){part}", part, text)
    try:
        parts = parse_connection_string(text)
    except ValueError:
        form = "Endpoint=sb://...;SharedAccessKeyName=...;SharedAccessKey=..."
        raise ValueError(f"it should read {form} (in a shell, put it in quotes)") from None
    if not has_address(parts.endpoint):
        raise ValueError("its Endpoint should name one host, as in sb://NAME.servicebus.windows.net/")
    if parts.entity_path and not re.fullmatch(_ENTITY, parts.entity_path):
        raise ValueError("its EntityPath should name one queue or topic")
    return SecretStr(text)


def _host_only(text: str) -> str:
    # The portal shows the endpoint as https://NAME.servicebus.windows.net:443/
    host = re.fullmatch(rf"(?:\w+://)?({HOST_LABEL}(?:\.{HOST_LABEL})+)(?::\d+)?/?", text)
    if not host:
        raise ValueError("give the whole host name, as in NAME.servicebus.windows.net")
    return host[1]


def _unused_header(name: str) -> str:
    if name.lower() in HEADERS_IN_USE:
        raise ValueError("every POST needs that header for something else; name another, as in X-Api-Key")
    return name


def _correlation_source(text: str) -> str:
    """The portal and the other SDKs write `CorrelationId` and `messageId`."""
    where, dot, name = text.partition(".")
    source = re.sub(r"[-_ ]?id$", "_id", where.lower()) + dot + name
    if not re.fullmatch(r"correlation_id|message_id|(body|payload|property)\..+", source):
        raise ValueError("use correlation_id, message_id, payload.NAME, body.NAME or property.NAME")
    return check_field(source) if source.startswith("payload.") else source


_WITHOUT_OUTER_SLASHES = AfterValidator(lambda text: text.strip("/"))

ConnectionString = Annotated[SecretStr, AfterValidator(_connection_string)]
Host = Annotated[str, AfterValidator(_host_only)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
File = Annotated[Path, AfterValidator(lambda path: path.expanduser() if path.parts[:1] == ("~",) else path)]
_ONE_ENTITY = _matching(_ENTITY, "give the name of one entity, in letters, digits and . - _ /")
_ONE_SUBSCRIPTION = _matching(
    r"(?ai)[\w.~-]{1,50}(/\$DeadLetterQueue)?",
    "give the name of one subscription without its topic, in 50 letters, digits and . - _ at most",
)
EntityName = Annotated[str, _WITHOUT_OUTER_SLASHES, _ONE_ENTITY]
SubscriptionName = Annotated[str, _WITHOUT_OUTER_SLASHES, _ONE_SUBSCRIPTION]
HeaderName = Annotated[
    str,
    AfterValidator(lambda text: text.removesuffix(":")),
    _matching(r"[A-Za-z0-9_.-]+", "give a header's name, as in X-Api-Key"),
    AfterValidator(_unused_header),
]
AppName = Annotated[
    str, _matching(r"\w+(\.\w+)*(:\w+)?", "name it as for `celery -A`, as in shop.celery:app")
]
EntraScope = Annotated[
    str, _matching(r"\S+/\.default", "give one scope that ends in /.default, as in api://APP-ID/.default")
]
ListItem = Annotated[str, _matching(r"""[^\["';][^";]*""", "separate the items with commas, as in a,b")]
CorrelationSource = Annotated[ListItem, AfterValidator(_correlation_source)]
StatusWord = Annotated[ListItem, AfterValidator(str.lower)]
