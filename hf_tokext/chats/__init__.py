"""Turns chats into ids and labels, for `encode` and for `ChatCollator` alike. It needs no torch."""
