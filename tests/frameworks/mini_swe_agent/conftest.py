import os
import tempfile

_home = tempfile.TemporaryDirectory()
# Nothing may call home, or read or write the user's own configuration.
os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HOME": _home.name,
    "MSWEA_GLOBAL_CONFIG_DIR": _home.name,
    "MSWEA_CONFIGURED": "true",
    "MSWEA_SILENT_STARTUP": "1",
}
