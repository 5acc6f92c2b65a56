"""Files in: text, workbooks, Parquet, Arrow and Delta tables as batches. `files.FileSource` is the way in."""
