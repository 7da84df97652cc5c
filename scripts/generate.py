"""Writes the files that are generated from the source. With --check, fails if one is stale."""

import sys

from generators import ROOT, dashboard, manifest, metrics, resources, values


def main() -> None:
    for generator in (resources, values, metrics, dashboard, manifest):
        for name, text in generator.generated():
            path = ROOT / name
            if "--check" not in sys.argv:
                path.parent.mkdir(exist_ok=True)
                path.write_text(text)
            elif not path.exists() or path.read_text() != text:
                sys.exit(f"{name} is stale. Run `make generate`.")


if __name__ == "__main__":
    main()
