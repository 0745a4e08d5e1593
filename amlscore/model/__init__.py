"""The saved model file and the calibration of its scores."""
