"""Recording runs in result.json and MLflow, and reading them back."""
