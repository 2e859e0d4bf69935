"""Sources, the real-time loop and the sockets: all that touches threads and clocks."""
