"""Adds up usage. It works on JSON, since a batch adds thousands of records at a time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Self

from rollcage.api.base import Json
from rollcage.api.usage import Amounts, Part, Usage
from rollcage.rules.usage.tariff import Tariff

Sums = dict[str, float]


def add_to(sums: Sums, more: Mapping[str, float], times: float = 1) -> Sums:
    for name, value in more.items():
        sums[name] = sums.get(name, 0) + value * times
    return sums


def rounded(sums: Mapping[str, float]) -> Amounts:
    return Amounts.from_stored({name: _short(max(value, 0)) for name, value in sums.items()})


def _short(number: float) -> float:
    return float(f"{number:.11g}")


class Account:
    """A running sum of usage, by part: useful, starting, idle and so on."""

    def __init__(self, *records: Usage | None) -> None:
        self._parts: dict[str, Sums] = defaultdict(dict)
        # Not yet multiplied out: thousands of pods have the same tariff.
        self._seconds: dict[tuple[Tariff, Part], float] = defaultdict(float)
        self._rates: list[Json] = []
        self._words: dict[str, set[str]] = defaultdict(set)
        self._other_sums: Sums = defaultdict(float)
        for record in filter(None, records):
            self.add(record.to_json())

    def charge(self, tariff: Tariff, parts: Iterable[tuple[Part, float]]) -> None:
        for part, seconds in parts:
            if seconds > 0:
                self._seconds[tariff, part] += seconds

    def add(self, usage: Json | None, share: float = 1) -> Self:
        if usage and share:
            for part, amounts in usage.get("parts", {}).items():
                add_to(self._parts[part], amounts, share)
            self._note(usage)
            self._other_sums["unpriced"] += usage.get("unpricedSeconds", 0) * share
            if seconds := usage.get("gpuSampledSeconds"):
                self.sample(usage["gpuUtilizationPercent"], seconds * share)
        return self

    def sample(self, percent: float, gpu_seconds: float) -> None:
        self._other_sums["sampled"] += gpu_seconds
        self._other_sums["utilized"] += gpu_seconds * percent

    def recover(self, pod_seconds: float) -> None:
        """That much of what looked lost was not."""
        self._multiply()
        if pod_seconds and (lost := self._parts.pop(Part.PREEMPTED, None)):
            share = min(pod_seconds / lost["podSeconds"], 1)
            add_to(self._parts[Part.USEFUL], lost, share)
            if share < 1:
                add_to(self._parts[Part.PREEMPTED], lost, 1 - share)

    def write_off(self, to: Part) -> None:
        """What looked useful turned out not to be."""
        self._multiply()
        if found := self._parts.pop(Part.USEFUL, None):
            add_to(self._parts[to], found)

    def usage(self, metered_at: datetime | None = None) -> Usage:
        self._multiply()
        parts = {part.value: self._parts[part] for part in Part if self._parts.get(part)}
        total: Sums = {}
        for amounts in parts.values():
            add_to(total, amounts)
        energy, sampled = self._words["energy"], self._other_sums["sampled"]
        fields = {
            "total": rounded(total),
            "parts": {part: rounded(amounts) for part, amounts in parts.items()},
            # More than one only if the rate card's was changed. Nothing is converted.
            "currency": "+".join(sorted(self._words["currency"])) or None,
            "rates": sorted(self._rates, key=lambda rate: rate["name"]) or None,
            "unpricedSeconds": _short(self._other_sums["unpriced"]) or None,
            "energy": "Mixed" if len(energy) > 1 else min(energy, default=None),
            "gpuTypes": sorted(self._words["gpuTypes"]) or None,
            "meteredAt": metered_at,
        }
        if sampled:
            fields["gpuSampledSeconds"] = _short(sampled)
            fields["gpuUtilizationPercent"] = _short(self._other_sums["utilized"] / sampled)
        return Usage.from_stored(fields)

    def _multiply(self) -> None:
        for (tariff, part), seconds in self._seconds.items():
            add_to(self._parts[part], tariff.amounts, seconds)
            self._note(tariff.terms)
            self._other_sums["unpriced"] += seconds * tariff.is_unpriced
        self._seconds.clear()

    def _note(self, terms: Json) -> None:
        self._rates += [rate for rate in terms.get("rates", ()) if rate not in self._rates]
        self._words["gpuTypes"].update(terms.get("gpuTypes", ()))
        if "energy" in terms:
            self._words["energy"].add(terms["energy"])
        if "currency" in terms:
            self._words["currency"].update(terms["currency"].split("+"))
