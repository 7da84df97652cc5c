"""Found through PYTHONPATH by any Python, however old. It then makes way for the image's own."""

import os
import sys

if sys.version_info >= (3, 6):
    __import__("rollcage_witness")

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
itself = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = itself
