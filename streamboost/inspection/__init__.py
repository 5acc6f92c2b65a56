"""A saved model's story: as facts, as tables, and as a page of charts."""
