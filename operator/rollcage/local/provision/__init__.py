"""Gets what the cluster is made from: programs, images, models and the source tree."""
