"""The GPUVerifierPool and SandboxPool controllers."""
