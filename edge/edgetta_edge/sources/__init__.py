"""Where frames come from: a folder, a video, a camera or a ZeroMQ sender."""
