"""The converters of scikit-learn estimators. Importing a module registers its converters."""
