"""Metrics, protocols, scoring, and the calibration of a model's scale."""
