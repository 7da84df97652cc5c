"""What a sandbox may connect to."""

import ipaddress
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from rollcage.api.base import Model, ObjectName, rule, with_rules

_ONE_DESTINATION = "give one of cidr, service and internet: true"

Port = Annotated[int, Field(ge=1, le=65535)]
Cidr = Annotated[
    str, Field(max_length=49), AfterValidator(lambda text: str(ipaddress.ip_network(text)))
]


class ServiceReference(Model):
    name: ObjectName
    """The Service's name. It must select pods."""
    namespace: ObjectName | None = None
    """The episode's own if omitted."""


class Egress(Model):
    model_config = with_rules(
        rule(
            "[has(self.cidr), has(self.service), has(self.internet) && self.internet]"
            ".exists_one(given, given)",
            _ONE_DESTINATION,
        )
    )

    cidr: Cidr | None = None
    """A range of addresses, such as 10.2.0.0/16."""
    service: ServiceReference | None = None
    """The pods behind a Service in the cluster, such as the model's endpoint."""
    internet: bool | None = None
    """Every public address: not the private, link-local or other special ranges."""
    ports: Annotated[list[Port], Field(min_length=1, max_length=32)] | None = None
    """Only these TCP ports. For a Service they are its own ports, not its pods'."""

    @model_validator(mode="after")
    def _has_one_destination(self) -> Self:
        if sum(map(bool, (self.cidr, self.service, self.internet))) != 1:
            raise ValueError(_ONE_DESTINATION)
        return self


class Network(Model):
    egress: Annotated[list[Egress], Field(max_length=32)] = []
    """Where the sandbox may connect. A Service or the internet also opens the cluster's DNS."""
