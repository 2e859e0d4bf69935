"""Sources, the two lanes and the sockets: all that touches threads and clocks."""
