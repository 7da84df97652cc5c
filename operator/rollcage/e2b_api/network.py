"""E2B's network rules, which allow all but what they deny, as an episode's list of destinations."""

import contextlib
import ipaddress
from typing import Annotated

from pydantic import Field

from rollcage.api.sandbox.network import Egress
from rollcage.api.settings import Settings
from rollcage.e2b_api.bodies import Body
from rollcage.e2b_api.refusals import Refusal, not_served
from rollcage.rules.pods.network import private_ranges
from rollcage.sdk._internal.specs import validating

Range = ipaddress.IPv4Network | ipaddress.IPv6Network
_ALL_TRAFFIC = ipaddress.ip_network("0.0.0.0/0")
Selectors = Annotated[list[str], Field(max_length=64)]


class Rules(Body):
    allow_out: Selectors | None = None
    deny_out: Selectors | None = None
    allow_internet_access: bool | None = Field(default=None, alias="allow_internet_access")

    def egress(self, settings: Settings) -> list[Egress]:
        """What is allowed by name wins over what is denied."""
        with validating("allowOut"):
            allowed = [_destination(each) for each in self.allow_out or ()]
        denied = [_range(each) for each in self.deny_out or ()]
        if None in denied:
            raise Refusal(400, "denyOut takes addresses and ranges, and no names.")
        ranges = [each for each in denied if each]
        if self.allow_internet_access is False or _ALL_TRAFFIC in ranges:
            return allowed
        usual = _when_open(settings)
        for each in ranges:
            if any(_may_reach(entry, each, settings) for entry in usual):
                raise not_served(
                    f"denying {each} alone. Deny 0.0.0.0/0, and allow what the sandbox needs"
                )
        return usual + [each for each in allowed if each not in usual]


def _when_open(settings: Settings) -> list[Egress]:
    network = settings.e2b.sandbox.get("network") or {}
    with validating("the chart's e2b.sandbox.network.egress"):
        return [Egress.model_validate(each) for each in network.get("egress") or ()]


def _range(text: str) -> Range | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_network(text, strict=False)
    return None


def _destination(text: str) -> Egress:
    if (found := _range(text)) is None:
        return Egress(internet=True) if text == "*" else Egress(host=text)
    # On E2B "all traffic" is the internet. As a range, it would open the cluster too.
    return Egress(cidr=str(found)) if found.prefixlen else Egress(internet=True)


def _may_reach(entry: Egress, denied: Range, settings: Settings) -> bool:
    if entry.cidr:
        return denied.overlaps(ipaddress.ip_network(entry.cidr))
    closed = map(ipaddress.ip_network, private_ranges(settings) if entry.internet else ())
    return not any(each.overlaps(denied) and each.prefixlen <= denied.prefixlen for each in closed)
