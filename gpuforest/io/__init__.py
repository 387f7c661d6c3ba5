"""Files and URLs: Parquet and CSV tables, and atomic writes."""
