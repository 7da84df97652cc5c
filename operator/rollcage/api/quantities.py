"""Kubernetes quantities, limited to what makes sense for a sandbox: positive, in usual units."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import Field, PlainValidator, WithJsonSchema

MAX_SECONDS = 7 * 24 * 3600
_POSITIVE = r"([1-9][0-9]*(\.[0-9]+)?|0?\.[0-9]*[1-9][0-9]*)"
_CPU = rf"^{_POSITIVE}m?$"
# A number below a million with no unit is a forgotten unit.
_BYTES = rf"^({_POSITIVE}(k|M|G|T|Ki|Mi|Gi|Ti)|[1-9][0-9]{{6,}})$"
_UNITS = {
    "": Decimal(1),
    **{unit: Decimal(1000) ** -power for power, unit in enumerate("mun", 1)},
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}


def amount(quantity: str) -> Decimal:
    """In cores or bytes."""
    number = quantity.rstrip("numkKMGTPEi")
    return Decimal(number) * _UNITS[quantity[len(number) :]]


def _matching(pattern: str, examples: str) -> PlainValidator:
    def validate(value: object) -> str:
        if not re.fullmatch(pattern, str(value)):
            raise ValueError(f"{value!r} is not a usable quantity, such as {examples}")
        return str(value)

    return PlainValidator(validate)


Cpu = Annotated[
    str,
    _matching(_CPU, "250m or 2"),
    # Not int-or-string, which would refuse `cpu: 0.5`.
    WithJsonSchema(
        {"x-kubernetes-preserve-unknown-fields": True, "pattern": _CPU, "minimum": 0.001}
    ),
]
Bytes = Annotated[
    str,
    _matching(_BYTES, "512Mi or 2Gi"),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _BYTES, "minimum": 1_000_000}),
]
Seconds = Annotated[int, Field(ge=1, le=MAX_SECONDS)]
