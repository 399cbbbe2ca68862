"""Optuna's attributes, read as typed values."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def read(cls, attributes: Mapping[str, Any]) -> Self:
        """Anyone may set an attribute, so one that is not what we would have written counts as absent."""
        try:
            return cls.model_validate(attributes)
        except ValidationError as error:
            foreign = {problem["loc"][0] for problem in error.errors()}
        return cls.model_validate({key: value for key, value in attributes.items() if key not in foreign})

    def attributes(self) -> dict[str, Any]:
        """Those that were given, as JSON's types."""
        return self.model_dump(mode="json", exclude_unset=True)
