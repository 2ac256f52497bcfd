"""`nearline run`: the engine's parts as processes, with Kafka topics between them."""
