"""The five custom resources, a module each. The CRDs are generated from these models."""
