"""What a model learns from: samples, labels and crops."""
