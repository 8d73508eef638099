"""Logs that are tables: CSV, TSV, Parquet, spreadsheets and DataFrames."""
