"""Kafka and Faust: reaching a cluster, reading and writing it, and the `[kafka]` settings."""
