"""What can be measured of frames and answers without labels."""
