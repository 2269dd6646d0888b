"""Private. Event files to series: discovery, tailing, restarts, downsampling."""
