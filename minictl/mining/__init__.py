"""Offline mining (MINI, section 3.2): propose, score, calibrate, suppress, threshold."""
