"""Experiments that change a value and measure a metric: sweeps, patching, mean ablation."""
