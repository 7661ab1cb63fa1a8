"""The converters of the transformers that encode, impute, scale and select columns."""
