"""Jobs whose validators and key functions a test can make hang or die."""

import os
import re
from pathlib import Path

from pydantic import BaseModel, field_validator

from bridge import Concurrency, job


class User(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def only_words(cls, name):
        if name == "exit":
            os._exit(1)
        if folder := os.environ.get("CHECKS_BEGUN"):
            Path(folder, str(os.getpid())).touch()
        assert re.fullmatch(r"(\w+\s?)+", name)
        return name


def shop_of(shop):
    return re.fullmatch(r"(\w+\s?)+", shop)[0].lower()


@job(tenant="{user.name}")
def welcome(user: User): ...


@job(concurrency=Concurrency(key=shop_of))
def export(shop: str): ...


@job
def plain(n: int = 0): ...
