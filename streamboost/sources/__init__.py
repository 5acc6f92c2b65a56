"""Files in: CSV, TSV, JSON Lines and Parquet as batches. `files.FileSource` is the way in."""
