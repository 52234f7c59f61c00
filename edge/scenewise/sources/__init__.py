"""Frame sources: Pi, Jetson, USB and network cameras, video files, and idle mode."""
