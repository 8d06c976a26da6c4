"""Settings that a user types, checked with messages that name the value and the fix."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from replens.core.errors import InputError, check_names


class Options(BaseModel):
    """A fixed set of typed settings."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: object) -> object:
        if isinstance(given, dict) and cls.model_config.get("extra") != "allow":
            check_names("key", given, cls.model_fields)
        return given

    @classmethod
    def parse(cls, given: object, where: str) -> Self:
        """The settings in `given`. `where` says what holds them, for messages."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError("\n".join(_explain(problem, where) for problem in error.errors())) from None


def _explain(problem: ErrorDetails, where: str) -> str:
    path = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    place = f"In {where}, at {path}" if path else f"In {where}"
    if problem["type"] == "value_error":
        return f"{place}: {problem['ctx']['error']}"
    if problem["type"] == "missing":
        return f"{place}: this key is required."
    return f"{place}: {problem['msg']}, but it is {problem['input']!r}."
