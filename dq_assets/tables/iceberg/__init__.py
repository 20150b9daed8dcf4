"""Iceberg tables, through any PyIceberg catalog."""
