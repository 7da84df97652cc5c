"""The server in a GPUVerifierPool's pods, and its client."""
