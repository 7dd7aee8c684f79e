"""Trains, stores and scores word segmenters. The segmenters themselves are in runtime/segmenters/."""
