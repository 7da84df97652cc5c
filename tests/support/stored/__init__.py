"""Resources as earlier releases stored them, one file a release."""

from pathlib import Path

import yaml

OBJECTS = {
    f"{file.stem}/{obj['kind']}/{obj['metadata']['name']}": obj
    for file in sorted(Path(__file__).parent.glob("*.yaml"))
    for obj in yaml.safe_load_all(file.read_text(encoding="utf-8"))
}


def contains(whole, part):
    """New fields may have been filled in, and no old one may be lost or changed."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part
