import os

# Nothing may call home.
os.environ |= {
    "NEMO_GYM_OTEL_ENABLED": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_MODE": "disabled",
    "HF_HUB_OFFLINE": "1",
}
