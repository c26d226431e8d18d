"""Following one camera: which model answers, what is uploaded, and recovery."""
