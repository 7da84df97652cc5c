"""What NVML says of the GPUs that this process can see."""
