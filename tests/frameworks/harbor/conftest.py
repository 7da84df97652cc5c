import os

# Nothing may call home: not Harbor's usage events, nor LiteLLM for its price list.
os.environ |= {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
