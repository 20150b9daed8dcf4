"""Groups failures by their cause and decides whom to tell. It sends nothing, and takes the time as an argument."""
