"""Files and URLs: reading and writing Parquet, CSV and .npy tables, and atomic writes."""
