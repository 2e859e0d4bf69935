"""Going over a file: masks tracked from each drawing in both directions, and where to look next."""
