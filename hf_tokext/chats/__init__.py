"""Turns chats into ids and labels, for `encode` and for `ChatCollator` alike. It needs no torch.

`layouts` reads a record into a `Chat`, `dialects` renders it with the chat template, `answers` finds the
characters to train on, and `offsets` maps those to tokens. `labels.Labeller` runs the last three steps.
"""
