"""The decision trees of scikit-learn, and their ensembles."""
