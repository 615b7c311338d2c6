"""What several formats use: where an array lies, Parquet tables and video."""
