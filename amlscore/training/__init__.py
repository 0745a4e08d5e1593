"""The training pipeline: from labeled transactions to a model file and its report."""
