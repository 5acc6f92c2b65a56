"""Sources and sinks over Kafka topics, and the models that a learner publishes."""
