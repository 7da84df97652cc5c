"""A real two-node Kubernetes cluster on this machine, in private namespaces with no route out."""
