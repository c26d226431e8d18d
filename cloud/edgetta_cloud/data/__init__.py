"""Folders of images, with or without labels."""
