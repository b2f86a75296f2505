"""Paths on a disk and in object stores, and publishing an output there."""
