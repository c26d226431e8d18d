"""One group's learning: uploads in, snapshots out."""
