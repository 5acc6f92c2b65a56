"""Bytes as they travel: JSON, and the records of a Kafka batch."""
