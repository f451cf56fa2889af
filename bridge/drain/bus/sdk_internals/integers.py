"""Lets an application property hold a 64-bit integer, which the SDK's encoder would refuse."""

from typing import Any

from azure.servicebus._pyamqp.types import TYPE, VALUE, AMQPTypes


def encodable(value: Any) -> Any:
    is_long = isinstance(value, int) and not -(2**31) <= value < 2**31
    return {TYPE: AMQPTypes.long, VALUE: value} if is_long else value
