"""Typed views of Kubernetes objects. The API's JSON is read here, so that `rules` never sees it."""
