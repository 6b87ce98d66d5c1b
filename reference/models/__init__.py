"""Regression models and maximum-likelihood fitting."""
