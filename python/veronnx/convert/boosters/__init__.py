"""The converters of XGBoost, LightGBM and CatBoost. Each module imports its library."""
